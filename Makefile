# The front door. CMake does the work, in $(BUILD).
#
#   make                        the command and both libraries; installs no packages
#   make test [ONLY=REGEX]      set up, build, and run the tests
#   make test-gpu [ONLY=REGEX]  the same for the device tests on every GPU, and compute-sanitizer
#   make bench [ARGS=--peer]    set up, build, and run `lathe bench`
#   make figures [ONLY=NAME,..] set up, build, measure, and rewrite the manual's tables
#   make portable               $(PORTABLE), where test-gpu and figures need no source or compiler
#   make install [PREFIX=DIR] [DESTDIR=DIR]
#   make package                a .deb and a tarball, in $(BUILD)
#   make setup                  only install the packages that building needs
#   make pin-abi                accept additions to the public API
#
# The tests, the portable folder and the figures have the Python package, built for $(PYTHON).

BUILD ?= build
PORTABLE ?= $(BUILD)/portable
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=
PYTHON ?= python3

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all with-tests test test-gpu bench figures portable install package setup pin-abi clean

configure = cmake -S . -B "$(BUILD)" --log-level=WARNING -DLATHE_BUILD_TESTS=$(1) $(CMAKE_FLAGS)
build = cmake --build "$(BUILD)" --parallel $(JOBS)

all:
	@command -v cmake >/dev/null || { echo "CMake is missing: run 'make setup'." >&2; exit 1; }
	$(call configure,OFF)
	$(build)

with-tests:
	@scripts/setup.sh test
	$(call configure,ON) -DLATHE_PYTHON="$$(scripts/setup-python.sh "$(PYTHON)" "$(BUILD)")"
	$(build)

test: with-tests
	@scripts/run-tests.sh "$(BUILD)" --parallel $(JOBS) $(if $(ONLY),-R '$(value ONLY)')

portable: with-tests
	@python3 scripts/portable.py "$(BUILD)" "$(PORTABLE)"

# A portable folder has this Makefile too, and nothing to build.
ifeq ($(wildcard CMakeLists.txt),)
PORTABLE = .
all with-tests bench setup pin-abi: source
.PHONY: source
source:
	@echo "This folder has no source. It runs 'make test-gpu' and 'make figures'." >&2; exit 1
else
test-gpu: portable
figures: with-tests
endif

test-gpu:
	@"$(PYTHON)" "$(PORTABLE)/scripts/gpu_tests.py" $(if $(ONLY),--only '$(value ONLY)') $(ARGS)

figures:
	@python3 scripts/make_figures.py update --lathe "$(BUILD)/lathe" $(if $(ONLY),--only '$(ONLY)') $(ARGS)

bench:
	@scripts/setup.sh bench
	$(call configure,OFF)
	$(build) --target lathe
	"$(BUILD)/lathe" bench $(ARGS)

install: all
	cmake --install "$(BUILD)" --prefix "$(patsubst ~/%,$(HOME)/%,$(PREFIX))"

package: all
	cd "$(BUILD)" && cpack $(if $(shell command -v dpkg-shlibdeps),,-G TGZ)

setup:
	@scripts/setup.sh build

pin-abi:
	abi=$$(python3 tests/package/abi.py include) && echo "$$abi" > tests/package/abi.txt

clean:
	[ ! -e "$(BUILD)/CMakeCache.txt" ] || cmake --build "$(BUILD)" --target clean
