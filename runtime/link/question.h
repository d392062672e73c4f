// What a message of Topic::net_question is about. It begins with this.
#pragma once

#include <cstdint>

namespace tutti {

enum class Question : uint8_t {
  acknowledgement,  // Has this message arrived?
  reading,          // The answer to that: the connection is being read.
  growth,           // From a newcomer: is this world in use?
  growth_stands,    // The answer to that.
};

}  // namespace tutti
