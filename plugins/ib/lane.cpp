#include "lane.h"

#include <algorithm>
#include <bit>

namespace tutti::ib {
namespace {

constexpr uint32_t wanted_inline_bytes = 256;
constexpr int signal_interval = send_depth / 4;
constexpr uint8_t rnr_timer = 12;  // 0.64 ms.
constexpr uint8_t endless_rnr_retries = 7;

}  // namespace

ibv_ah_attr route_to(const PortAddress& peer, const Port& port, const Settings& settings) {
  ibv_ah_attr route{.dlid = peer.lid, .sl = settings.service_level, .port_num = port.number()};
  const bool is_in_subnet =
      peer.fabric == Fabric::infiniband && peer.gid.global.subnet_prefix == port.gid().value.global.subnet_prefix;
  if (is_in_subnet && !peer.needs_global_route && !(port.attributes().flags & IBV_QPF_GRH_REQUIRED)) return route;
  route.is_global = 1;
  route.grh = {.dgid = peer.gid,
               .sgid_index = static_cast<uint8_t>(port.gid().index),
               .hop_limit = 255,
               .traffic_class = settings.traffic_class};
  return route;
}

Lane::Lane(const Port& port, ibv_cq* completions, uint16_t index, int receive_depth) : port_(&port), index_(index) {
  // No query gives the inline limit, so ask for less until it is granted.
  for (uint32_t wanted = wanted_inline_bytes; !pair_; wanted = wanted > sizeof(Record) ? wanted / 2 : 0) {
    ibv_qp_init_attr shape{.qp_context = completions->cq_context,
                           .send_cq = completions,
                           .recv_cq = completions,
                           .cap = {.max_send_wr = send_depth,
                                   .max_recv_wr = static_cast<uint32_t>(receive_depth),
                                   .max_send_sge = 1,
                                   .max_recv_sge = 1,
                                   .max_inline_data = wanted},
                           .qp_type = IBV_QPT_RC};
    ibv_qp* pair = ibv_create_qp(port.domain(), &shape);
    if (pair || wanted == 0) pair_ = port.own(pair, "make a queue pair");
    inline_bytes_ = shape.cap.max_inline_data;
  }
  ibv_qp_attr initial{.qp_state = IBV_QPS_INIT,
                      .qp_access_flags = IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ,
                      .port_num = port.number()};
  port.check(ibv_modify_qp(pair_.get(), &initial, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS),
             "prepare a queue pair");
}

void Lane::connect(const PortAddress& peer, uint32_t peer_number, uint32_t own_nonce, uint32_t peer_nonce,
                   const Settings& settings) {
  if (is_connected_) return;
  ibv_qp_attr receiving{.qp_state = IBV_QPS_RTR,
                        .path_mtu = std::min(port_->mtu(), static_cast<ibv_mtu>(peer.mtu)),
                        .rq_psn = peer_nonce,
                        .dest_qp_num = peer_number,
                        .ah_attr = route_to(peer, *port_, settings),
                        .max_dest_rd_atomic = 1,
                        .min_rnr_timer = rnr_timer};
  port_->check(ibv_modify_qp(pair_.get(), &receiving,
                             IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
                                 IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER),
               (std::string("reach ") + peer.name).c_str());
  ibv_qp_attr sending{.qp_state = IBV_QPS_RTS,
                      .sq_psn = own_nonce,
                      .max_rd_atomic = 1,
                      .timeout = settings.timeout,
                      .retry_cnt = settings.retry_count,
                      .rnr_retry = endless_rnr_retries};
  port_->check(ibv_modify_qp(pair_.get(), &sending,
                             IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN |
                                 IBV_QP_MAX_QP_RD_ATOMIC),
               "start a queue pair");
  is_connected_ = true;
}

void Lane::post_receives(int count) {
  ibv_recv_wr request{.wr_id = std::bit_cast<uint64_t>(WorkId{.lane = index_, .is_receive = 1})}, *refused = nullptr;
  for (int i = 0; i < count; ++i) port_->check(ibv_post_recv(pair_.get(), &request, &refused), "post a receive");
}

void Lane::post(const Work& work) {
  const uint16_t covered = unsignalled_ + 1;
  const bool is_signalled = work.ticket != WorkId::no_ticket || covered == signal_interval;
  ibv_sge local = work.local;
  ibv_send_wr request{}, *refused = nullptr;
  request.wr_id = std::bit_cast<uint64_t>(WorkId{.lane = index_, .sends_covered = covered, .ticket = work.ticket});
  request.sg_list = &local;
  request.num_sge = local.length != 0;
  request.opcode = work.is_read ? IBV_WR_RDMA_READ : work.notice ? IBV_WR_RDMA_WRITE_WITH_IMM : IBV_WR_RDMA_WRITE;
  if (work.notice) request.imm_data = std::bit_cast<uint32_t>(*work.notice);
  if (is_signalled) request.send_flags |= IBV_SEND_SIGNALED;
  if (work.may_inline && local.length <= inline_bytes_) request.send_flags |= IBV_SEND_INLINE;
  request.wr.rdma = {work.remote_address, work.remote_key};
  port_->check(ibv_post_send(pair_.get(), &request, &refused), "post a send");
  ++sends_in_queue_;
  unsignalled_ = is_signalled ? 0 : covered;
}

}  // namespace tutti::ib
