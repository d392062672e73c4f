// Keeps a forked child, such as a data loader's worker, from standing in for its parent.
#pragma once

namespace tutti {

// A child gets /dev/null in place of a marked descriptor. Otherwise it would hold a dead rank's sockets open, and
// nobody would notice the death. Any thread may call. Descriptor clears the mark when it closes.
void hide_from_children(int fd);
void stop_hiding(int fd);

}  // namespace tutti
