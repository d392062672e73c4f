// Carries the letters of group agreement, in order between any two ranks. Within a host a short letter goes through a
// page of shared memory that the waiting caller reads itself, which saves waking two control threads for each step.
// All others take the control plane. Every call needs the owner's lock, and none blocks.
#pragma once

#include <functional>
#include <map>

#include "link/mesh.h"
#include "peers/control.h"

namespace tutti {

class LetterTransport {
 public:
  using Deliver = std::function<void(int from, Reader& letter)>;

  LetterTransport(Control& control, const Mesh& mesh, Deliver deliver)
      : control_(control), mesh_(mesh), deliver_(std::move(deliver)) {}

  // An urgent letter is delivered even while no thread of its receiver collects.
  void send(int to, const std::string& letter, bool is_urgent);
  // Delivers what lies in shared memory. False where there was nothing.
  bool collect();
  // For what arrives under Topic::group_agreement.
  void on_message(int from, Reader& body, const Descriptor& attachment);

  // While one lives, senders have the control thread collect. Its owner collects once more before it sleeps.
  class Asleep {
   public:
    explicit Asleep(LetterTransport& transport) : transport_(transport) { transport_.count_sleepers(1); }
    ~Asleep() { transport_.count_sleepers(-1); }
    Asleep(const Asleep&) = delete;
    Asleep& operator=(const Asleep&) = delete;

   private:
    LetterTransport& transport_;
  };

 private:
  struct Box;
  // One direction between this rank and another of its host.
  struct Route {
    Mapping page;
    uint32_t boxed = 0;   // Letters so far through the page,
    uint32_t posted = 0;  // and through the control plane.

    Box& box() const { return *reinterpret_cast<Box*>(page.data()); }
  };

  static bool put_in_box(Route& route, const std::string& letter);
  bool collect_from(int from, Route& route);
  void count_sleepers(int change);

  Control& control_;
  const Mesh& mesh_;
  Deliver deliver_;
  std::map<int, Route> outgoing_;
  std::map<int, Route> incoming_;
  int sleepers_ = 0;
};

}  // namespace tutti
