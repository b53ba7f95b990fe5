#include "native.h"

NB_MODULE(_native, native) {
    /* Objects that are alive at exit are left to the system on purpose. */
    nb::set_leak_warnings(false);
    auto api = nb::borrow<nb::module_>(PyImport_AddModule("lathe._capi"));
    native.attr("c") = api;
    bind_records(api);
    bind_calls(native, api);
    bind_threads(native);
    bind_launch(native);
    bind_exchange(native);
}
