// tutti._core: the C API's functions on contexts, groups, memory and trackers, with handles as numbers.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/tuple.h>
#include <nanobind/stl/vector.h>
#include <tutti/tutti_tracker.h>

#include "group.h"
#include "guard.h"
#include "request.h"

namespace tutti::python {
namespace {

using namespace nb::literals;
using Texts = std::vector<std::string>;

std::vector<const char*> pointers_to(const Texts& texts) {
  std::vector<const char*> pointers(texts.size() + 1);
  for (size_t i = 0; i < texts.size(); ++i) pointers[i] = texts[i].c_str();
  return pointers;
}

// Calls a function of the C API that gives its value through a last argument.
template <typename Value, typename Function, typename... Arguments>
Value ask(Function function, Arguments... arguments) {
  Value value{};
  check(function(arguments..., &value));
  return value;
}

template <typename Handle, typename Function, typename... Arguments>
uintptr_t make(Function function, Arguments... arguments) {
  Handle made = nullptr;
  call_blocking([&] { return function(arguments..., &made); });
  return to_number(made);
}

tutti_group_t group(uintptr_t number) { return to_handle<tutti_group_t>(number); }
tutti_context_t context(uintptr_t number) { return to_handle<tutti_context_t>(number); }
tutti_tracker_t tracker(uintptr_t number) { return to_handle<tutti_tracker_t>(number); }

// Gives 0 for the default context.
uintptr_t start(bool is_default, int bootstrap, const std::string& job, int rank, int size, const Texts& settings) {
  const std::vector<const char*> pointers = pointers_to(settings);
  const tutti_config_t config{sizeof config,  static_cast<tutti_bootstrap_t>(bootstrap), job.c_str(), rank, size,
                              pointers.data()};
  if (!is_default) return make<tutti_context_t>(tutti_context_create, &config);
  call_blocking([&] { return tutti_init(&config); });
  return 0;
}

uintptr_t join(const Texts& settings) {
  const std::vector<const char*> pointers = pointers_to(settings);
  tutti_config_t config = TUTTI_CONFIG_INIT;
  config.settings = pointers.data();
  return make<tutti_group_t>(tutti_join, &config);
}

using CounterRow = std::tuple<std::string, double, std::string, bool, std::optional<int>, std::string>;

std::vector<CounterRow> counters_of(uintptr_t handle) {
  std::vector<CounterRow> rows;
  const auto keep = [](const tutti_counter_t* counter, void* user) {
    static_cast<std::vector<CounterRow>*>(user)->emplace_back(
        counter->name, counter->value, counter->call != nullptr ? counter->call : "", counter->on_gpu != 0,
        counter->peer == TUTTI_NO_RANK ? std::nullopt : std::optional(counter->peer),
        counter->interface != nullptr ? counter->interface : "");
  };
  check(without_gil([&] { return tutti_group_counters(group(handle), keep, &rows); }));
  return rows;
}

void bind_contexts(nb::module_& module) {
  module.def("version", tutti_version);
  module.def("waiting_threads", waiting_threads);
  module.def("start", start);
  module.def("join", join);
  module.def("finalize", [] { call_blocking(tutti_finalize); });
  module.def("context_destroy",
             [](uintptr_t handle) { call_blocking([&] { return tutti_context_destroy(context(handle)); }); });
  module.def("context_set_current", [](uintptr_t handle) { check(tutti_context_set_current(context(handle))); });
  module.def("world", [] { return to_number(tutti_world()); });
}

void bind_groups(nb::module_& module) {
  module.def("group_create", [](const char* name, const std::vector<int>& ranks) {
    return make<tutti_group_t>(tutti_group_create, name, ranks.data(), static_cast<int>(ranks.size()));
  });
  module.def("group_create_within", [](uintptr_t parent, const char* name, const std::vector<int>& ranks) {
    return make<tutti_group_t>(tutti_group_create_within, group(parent), name, ranks.data(),
                               static_cast<int>(ranks.size()));
  });
  module.def("group_find", [](const char* name) { return to_number(ask<tutti_group_t>(tutti_group_find, name)); });
  module.def("group_split", [](uintptr_t parent, int color, int key) {
    return make<tutti_group_t>([&](tutti_group_t* out) {
      count_step();
      return tutti_group_split(group(parent), color, key, out);
    });
  });
  module.def("group_shrink", [](uintptr_t old) { return make<tutti_group_t>(tutti_group_shrink, group(old)); });
  module.def("group_grow", [](uintptr_t old, int count) {
    return make<tutti_group_t>([&](tutti_group_t* out) {
      count_step();
      return tutti_group_grow(group(old), count, out);
    });
  });
  module.def("job_address", [](uintptr_t handle) { return ask<const char*>(tutti_job_address, group(handle)); });
  module.def("group_destroy",
             [](uintptr_t handle) { call_blocking([&] { return tutti_group_destroy(group(handle)); }); });
  module.def("group_abort",
             [](uintptr_t handle, const char* reason) { check(tutti_group_abort(group(handle), reason)); });
  module.def("group_refuse", [](uintptr_t handle, const char* reason) {
    count_step();
    check(refuse_next(group(handle), reason));
  });
  module.def("guard", guard);
  module.def("group_status", [](uintptr_t handle) { check(tutti_group_status(group(handle))); });
  module.def("group_rank", [](uintptr_t handle) { return ask<int>(tutti_group_rank, group(handle)); });
  module.def("group_local_rank", [](uintptr_t handle) { return ask<int>(tutti_group_local_rank, group(handle)); });
  module.def("group_local_size", [](uintptr_t handle) { return ask<int>(tutti_group_local_size, group(handle)); });
  module.def("group_completed", [](uintptr_t handle) { return ask<uint64_t>(tutti_group_completed, group(handle)); });
  module.def("group_counters", counters_of);
  module.def("group_shrink_point",
             [](uintptr_t handle) { return ask<uint64_t>(tutti_group_shrink_point, group(handle)); });
  module.def("group_to_world_rank",
             [](uintptr_t handle, int rank) { return ask<int>(tutti_group_to_world_rank, group(handle), rank); });
  module.def("group_from_world_rank",
             [](uintptr_t handle, int rank) { return ask<int>(tutti_group_from_world_rank, group(handle), rank); });
}

// It keeps the array alive while it is registered.
class Registration {
 public:
  explicit Registration(nb::handle object) try : array_(object, "array", Array::Access::read, true) {
    check(array_.is_on_gpu() ? tutti_device_register(array_.backend(), array_.data(), array_.bytes())
                             : tutti_mem_register(array_.data(), array_.bytes()));
  } catch (const Refusal& refusal) {
    raise_error(TUTTI_ERROR_ARGUMENT, "register: " + refusal.reason);
  }
  ~Registration() {
    if (array_.data() != nullptr) tutti_mem_deregister(array_.data());
  }
  Registration(const Registration&) = delete;
  Registration& operator=(const Registration&) = delete;

  void close() {
    const Array array = std::exchange(array_, {});
    if (array.data() != nullptr) call_blocking([&] { return tutti_mem_deregister(array.data()); });
  }

 private:
  Array array_;
};

void bind_memory(nb::module_& module) {
  module.def("allocate", [](size_t bytes) {
    void* memory = ask<void*>([&](void** out) { return tutti_mem_alloc(out, std::max<size_t>(bytes, 1)); });
    const nb::capsule owner(memory, [](void* ended) noexcept { tutti_mem_free(ended); });
    return nb::ndarray<nb::numpy, uint8_t>(memory, {bytes}, owner);
  });
  nb::class_<Registration>(module, "Registration")
      .def(nb::init<nb::handle>(), "array"_a)
      .def("close", &Registration::close);
}

void bind_trackers(nb::module_& module) {
  module.def(
      "tracker_create",
      [](const std::optional<std::string>& host, int port, int size, int order, int until,
         const std::optional<std::string>& secret, double timeout, const Texts& settings) {
        const std::vector<const char*> pointers = pointers_to(settings);
        const tutti_tracker_config_t config{sizeof config,
                                            host ? host->c_str() : nullptr,
                                            port,
                                            size,
                                            static_cast<tutti_tracker_order_t>(order),
                                            static_cast<tutti_tracker_until_t>(until),
                                            secret ? secret->c_str() : nullptr,
                                            timeout,
                                            pointers.data()};
        return make<tutti_tracker_t>(tutti_tracker_create, &config);
      },
      "host"_a.none(), "port"_a, "size"_a, "order"_a, "until"_a, "secret"_a.none(), "timeout"_a, "settings"_a);
  module.def("tracker_address",
             [](uintptr_t handle) { return std::string(ask<const char*>(tutti_tracker_address, tracker(handle))); });
  module.def("tracker_wait", [](uintptr_t handle, double seconds) {
    int is_done = 0;
    call_blocking([&] { return tutti_tracker_wait(tracker(handle), seconds, &is_done); });
    return is_done != 0;
  });
  module.def("tracker_destroy",
             [](uintptr_t handle) { call_blocking([&] { return tutti_tracker_destroy(tracker(handle)); }); });
}

}  // namespace
}  // namespace tutti::python

// NOLINTNEXTLINE(performance-unnecessary-value-param): the macro's own
NB_MODULE(_core, module) {
  using namespace tutti::python;
  // Groups and handles may live until the process ends.
  nb::set_leak_warnings(false);
  watch_signals();
  nb::class_<Handle>(module, "Handle").def("test", &Handle::test).def("wait", &Handle::wait, "timeout"_a = nb::none());
  nb::class_<Request, Handle>(module, "Request")
      .def("cancel", &Request::cancel)
      .def_prop_ro("peer", &Request::peer)
      .def_prop_ro("tag", &Request::tag);
  bind_group(module);
  bind_contexts(module);
  bind_groups(module);
  bind_memory(module);
  bind_trackers(module);
}
