// Keeps a forked child, such as a data loader's worker, from standing in for its parent.
#pragma once

namespace tutti {

// A child gets /dev/null in place of a marked descriptor. Otherwise it would hold a dead rank's sockets open, and
// nobody would notice the death. Any thread may call.
void hide_from_children(int fd);
// Closes any descriptor, and clears its mark.
void close_hidden(int fd);

}  // namespace tutti
