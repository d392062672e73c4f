// The user's key, in ~/.tutti/key: the secret where nothing else gives one. Any thread may call.
#pragma once

#include <string>

namespace tutti {

// Makes the file where there is none. Processes that race to do so, on any hosts that share the home, all get the same
// text. Throws where the file cannot be made, or where another user could know it.
std::string user_key();

bool has_user_key();

}  // namespace tutti
