#include "support/names.h"

#include "support/error.h"
#include "support/text.h"

namespace tutti {

void check_group_name(std::string_view name) {
  if (name.size() > max_group_name_bytes) {
    fail(TUTTI_ERROR_ARGUMENT, "The group name \"{}\" has {} bytes. Use one of at most {}.", printable(name, 40),
         name.size(), max_group_name_bytes);
  }
}

}  // namespace tutti
