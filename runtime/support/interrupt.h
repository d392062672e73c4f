// Lets the program end long waits, as an interpreter must on Ctrl-C. Any thread may call.
#pragma once

#include <tutti/tutti.h>

namespace tutti {

void set_interrupt_check(tutti_interrupt_check_t check);

// For loops that wait. It asks the program at most every few milliseconds on each thread, and throws if told to.
// It also advances the program's MPI.
void check_interrupt();
// The same, but it only tells.
bool is_interrupted();

}  // namespace tutti
