// The tree over a group's members, by their places from its root.
#pragma once

#include <vector>

namespace tutti {

inline int parent_of(int place) { return place & (place - 1); }

// The nearest first.
inline std::vector<int> children_of(int place, int size) {
  std::vector<int> children;
  for (int distance = 1; (place & distance) == 0 && place + distance < size; distance *= 2)
    children.push_back(place + distance);
  return children;
}

}  // namespace tutti
