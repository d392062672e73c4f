/* How a test steers a strict plugin and sees what it did. Each plugin exports one, as `strict_control`. Its members
 * are read and written atomically. */
#pragma once

#include <stddef.h>

typedef struct {
  /* NCCL's pointer kinds beside HOST that each table takes. */
  long net_kinds, collnet_kinds;
  /* A device address is never touched. The GPU's view lies this far above it, and twice as far lies what the network
   * has written and no flush has shown yet. */
  long device_stride;
  long max_collective_bytes; /* 0: the usual. */
  long fails_init, fails_connect, fails_dmabuf;
  long stalls_close; /* closeColl blocks while this is set. */
  /* So do accept, and closeSend and closeRecv. Those of HPC-X's UCX layer wait for the peer. */
  long stalls_accept, stalls_net_close;
  long silent_devices, failed_devices; /* A bit for each. Nothing moves on the first, and the others give errors. */
  long flips;                          /* So many long messages are still to arrive with a changed bit. */

  long host_registrations, device_registrations, dmabuf_registrations, flushes, reductions, accepts;
  long sends_on_first_device, sends_on_second_device;
  long greeted_comms; /* Those that have sent anything. */
  long dmabuf_start;  /* The address that the last dma-buf's offset 0 stands for. */
  long live_registrations, live_comms, live_collnet_objects;
} StrictControl;
