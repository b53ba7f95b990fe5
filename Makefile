# The front door. CMake does the work, in $(BUILD).
#
#   make                      the command and both libraries; installs no packages
#   make test [ONLY=REGEX]    set up, build, and run the tests
#   make bench [ARGS=--peer]  set up, build, and run `lathe bench`
#   make install [PREFIX=DIR] [DESTDIR=DIR]
#   make package              a .deb and a tarball, in $(BUILD)
#   make setup                only install the packages that building needs
#   make pin-abi              accept additions to the public API

BUILD ?= build
PREFIX ?= /usr/local
JOBS ?= $(shell nproc)
CMAKE_FLAGS ?=

MAKEFLAGS += --no-print-directory
.NOTPARALLEL:
.PHONY: all test bench install package setup pin-abi clean

configure = cmake -S . -B "$(BUILD)" --log-level=WARNING -DLATHE_BUILD_TESTS=$(1) $(CMAKE_FLAGS)
build = cmake --build "$(BUILD)" --parallel $(JOBS)

all:
	@command -v cmake >/dev/null || { echo "CMake is missing: run 'make setup'." >&2; exit 1; }
	$(call configure,OFF)
	$(build)

test:
	@scripts/setup.sh test
	$(call configure,ON)
	$(build)
	@scripts/run-tests.sh "$(BUILD)" --parallel $(JOBS) $(if $(ONLY),-R '$(ONLY)')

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
