#include "greeter.h"

namespace tutti::ib {
namespace {

constexpr std::chrono::milliseconds greeting_interval{250};
enum : uint64_t { heard_greeting, sent_greeting };

}  // namespace

Greeter::Greeter(const Port& port, ibv_sge discard, uint32_t own_nonce)
    : port_(port),
      completions_(port.own(ibv_create_cq(port.context(), 2, nullptr, nullptr, 0), "make a completion queue")) {
  ibv_qp_init_attr shape{.send_cq = completions_.get(),
                         .recv_cq = completions_.get(),
                         .cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
                         .qp_type = IBV_QPT_UD};
  pair_ = port.own(ibv_create_qp(port.domain(), &shape), "make a datagram queue pair");
  const auto enter = [&](ibv_qp_state state, int fields) {
    ibv_qp_attr attributes{.qp_state = state, .qkey = own_nonce, .port_num = port.number()};
    port.check(ibv_modify_qp(pair_.get(), &attributes, IBV_QP_STATE | fields), "start a datagram queue pair");
  };
  enter(IBV_QPS_INIT, IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_QKEY);
  enter(IBV_QPS_RTR, 0);
  enter(IBV_QPS_RTS, IBV_QP_SQ_PSN);
  ibv_recv_wr request{.wr_id = heard_greeting, .sg_list = &discard, .num_sge = 1}, *refused = nullptr;
  port.check(ibv_post_recv(pair_.get(), &request, &refused), "post a receive");
}

void Greeter::greet(const PortAddress& peer, uint32_t peer_nonce, const Settings& settings) {
  ibv_ah_attr route = route_to(peer, port_, settings);
  address_ = port_.own(ibv_create_ah(port_.domain(), &route), "address the peer");
  peer_number_ = peer.greeter;
  peer_nonce_ = peer_nonce;
  send();
}

void Greeter::send() {
  ibv_send_wr request{}, *refused = nullptr;
  request.wr_id = sent_greeting;
  request.opcode = IBV_WR_SEND;
  request.send_flags = IBV_SEND_SIGNALED;
  request.wr.ud = {address_.get(), peer_number_, peer_nonce_};
  port_.check(ibv_post_send(pair_.get(), &request, &refused), "greet the peer");
  is_sending_ = true;
  sent_at_ = std::chrono::steady_clock::now();
}

bool Greeter::is_done() {
  for (ibv_wc completion; ibv_poll_cq(completions_.get(), 1, &completion) == 1;) {
    if (completion.status == IBV_WC_SUCCESS && completion.wr_id == heard_greeting) has_heard_ = true;
    if (completion.status == IBV_WC_SUCCESS && completion.wr_id == sent_greeting) is_sending_ = false;
  }
  if (is_sending_) return false;
  if (!has_heard_ && std::chrono::steady_clock::now() - sent_at_ > greeting_interval) send();
  return has_heard_;
}

}  // namespace tutti::ib
