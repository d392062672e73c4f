#include "errors.h"

#include <pthread.h>

#include <atomic>

namespace tutti::python {
namespace {

std::atomic<unsigned long> main_thread{0};
std::atomic<int> waiting_count{0};
thread_local int depth_within_tutti = 0;
thread_local uint64_t interruption_count = 0;

int run_signal_handlers() {
  if (PyThread_get_thread_ident() != main_thread || Py_IsInitialized() == 0) return 0;
  const PyGILState_STATE state = PyGILState_Ensure();
  const WithinTutti within;
  // The exception stays in the thread's state, for check() to find.
  const bool has_raised = PyErr_Occurred() != nullptr || PyErr_CheckSignals() != 0;
  PyGILState_Release(state);
  if (has_raised) ++interruption_count;
  return has_raised ? 1 : 0;
}

}  // namespace

void raise_error(tutti_result_t code, const std::string& sentence) {
  // A long sentence may have been cut within a character.
  const nb::object text =
      nb::steal(PyUnicode_DecodeUTF8(sentence.data(), static_cast<Py_ssize_t>(sentence.size()), "replace"));
  const nb::object type = nb::module_::import_("tutti._errors").attr("class_of")(static_cast<int>(code));
  PyErr_SetObject(type.ptr(), text.ptr());
  throw nb::python_error();
}

void watch_signals() {
  main_thread = nb::cast<unsigned long>(nb::module_::import_("threading").attr("main_thread")().attr("ident"));
  pthread_atfork(nullptr, nullptr, [] {
    main_thread = PyThread_get_thread_ident();
    waiting_count = 0;
  });
  tutti_set_interrupt_check(run_signal_handlers);
}

bool is_within_tutti() noexcept { return depth_within_tutti != 0; }

uint64_t interruptions() noexcept { return interruption_count; }

int waiting_threads() { return waiting_count; }

WithinTutti::WithinTutti() { ++depth_within_tutti; }

WithinTutti::~WithinTutti() { --depth_within_tutti; }

WithoutGil::WithoutGil() {
  if (is_within_tutti()) [[unlikely]]
    raise_error(TUTTI_ERROR_ARGUMENT,
                "An operator cannot call Tutti, nor can a signal handler while its thread waits in Tutti. Raise an "
                "exception instead.");
  // Relaxed, and no read-modify-write: the GIL orders these.
  waiting_count.store(waiting_count.load(std::memory_order_relaxed) + 1, std::memory_order_relaxed);
  state_ = PyEval_SaveThread();
}

WithoutGil::~WithoutGil() {
  PyEval_RestoreThread(state_);
  waiting_count.store(waiting_count.load(std::memory_order_relaxed) - 1, std::memory_order_relaxed);
}

}  // namespace tutti::python
