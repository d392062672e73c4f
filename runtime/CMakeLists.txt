add_subdirectory(plan)
add_subdirectory(device)
add_subdirectory(topology)

find_package(PkgConfig REQUIRED)
pkg_check_modules(sodium REQUIRED IMPORTED_TARGET libsodium)
find_path(XXHASH_INCLUDE_DIR xxhash.h REQUIRED)

find_package(nlohmann_json REQUIRED)
find_package(Boost REQUIRED CONFIG)

# What the `tutti` command shares with the library.
add_library(tutti_base STATIC
  bootstrap/launch.cpp bootstrap/lineage.cpp bootstrap/seat.cpp
  peers/connection.cpp peers/dialer.cpp peers/endpoints.cpp peers/handshake.cpp peers/sockets.cpp
  context/tuning_file.cpp engine/select.cpp
  health/call_text.cpp health/disagreement.cpp health/history_file.cpp health/report.cpp health/wait_graph.cpp
  support/error.cpp support/fork.cpp support/interrupt.cpp support/log.cpp support/mapping.cpp
  support/input_file.cpp support/json.cpp support/names.cpp support/output_file.cpp
  support/module.cpp support/secret.cpp support/system_files.cpp
  support/setting_table.cpp support/setting_value.cpp support/settings.cpp support/text.cpp
  support/key_exchange.cpp support/mpi_progress.cpp support/node_list.cpp support/user_key.cpp
  support/cipher.cpp peers/encrypted_stream.cpp link/net/encrypted_connection.cpp link/net/encrypted_endpoint.cpp
  link/net/plugin.cpp topology/cpus.cpp topology/interfaces.cpp)
target_include_directories(tutti_base PUBLIC ${CMAKE_CURRENT_SOURCE_DIR})
target_compile_definitions(tutti_base PUBLIC TUTTI_VERSION="${PROJECT_VERSION}" TUTTI_KEEP_TRACE=$<BOOL:${TUTTI_TRACE}>)
target_link_libraries(tutti_base
  PUBLIC tutti_headers tutti_plan fmt::fmt PkgConfig::sodium Threads::Threads ${CMAKE_DL_LIBS} nlohmann_json::nlohmann_json)
tutti_join_sources(tutti_base start "bootstrap/|topology/|peers/(dialer|endpoints|handshake)|\
support/(.*_file|key_exchange|module|node_list|secret|setting|text|user_key)" ${untimed_in_demo})
tutti_join_sources(tutti_base documents
  "context/tuning_file|health/(call_text|disagreement|history_file|report|wait_graph)|support/json" ${untimed_in_demo})

# xxHash is compiled in. It is slow unless optimised.
add_library(tutti_checksum STATIC support/checksum.cpp)
target_include_directories(tutti_checksum PRIVATE . ${XXHASH_INCLUDE_DIR})
target_compile_options(tutti_checksum PRIVATE -O3)
if(CMAKE_SYSTEM_PROCESSOR MATCHES "x86_64|AMD64")
  foreach(extension avx2 avx512f)
    set(variant tutti_checksum_${extension})
    add_library(${variant} OBJECT support/checksum.cpp)
    target_include_directories(${variant} PRIVATE . ${XXHASH_INCLUDE_DIR})
    target_compile_definitions(${variant} PRIVATE TUTTI_CHECKSUM_VARIANT=checksum_${extension})
    target_compile_options(${variant} PRIVATE -O3 -m${extension})
    target_sources(tutti_checksum PRIVATE $<TARGET_OBJECTS:${variant}>)
  endforeach()
endif()

# The link to reducers, and the wire format that it shares with `tutti reducer`.
add_library(tutti_reducer_link STATIC link/in_network/reducer_connection.cpp link/in_network/reducer_link.cpp link/in_network/reducer_wire.cpp)
target_link_libraries(tutti_reducer_link PUBLIC tutti_base tutti_cpu_kernels)
set_target_properties(tutti_reducer_link PROPERTIES UNITY_BUILD ON)

# What a census brings and what it means, which `tutti status` uses too.
add_library(tutti_summary STATIC health/job_status.cpp health/slow_links.cpp health/slow_ranks.cpp health/summary.cpp)
target_link_libraries(tutti_summary PUBLIC tutti_base)
set_target_properties(tutti_summary PROPERTIES UNITY_BUILD ON)
target_compile_options(tutti_summary PRIVATE ${untimed_in_demo})

# The tracker and the way to it, which the `tutti` command uses too.
add_library(tutti_tracker STATIC
  bootstrap/lobby_visit.cpp bootstrap/presence.cpp bootstrap/tracker.cpp bootstrap/tracker_dial.cpp bootstrap/tracker_lobby.cpp
  bootstrap/tracker_meeting.cpp peers/rank_table.cpp)
target_link_libraries(tutti_tracker PUBLIC tutti_base)
set_target_properties(tutti_tracker PROPERTIES UNITY_BUILD ON)
target_compile_options(tutti_tracker PRIVATE ${untimed_in_demo})

# The rest of the runtime as objects, so that tests can reach what libtutti.so hides.
add_library(tutti_objects OBJECT
  api/admission.cpp api/arguments.cpp api/boundary.cpp api/collectives.cpp api/contexts.cpp api/devices.cpp api/host_memory.cpp
  api/counters.cpp api/groups.cpp api/memory.cpp
  api/operators.cpp api/requests.cpp api/streams.cpp api/trackers.cpp api/transfers.cpp
  bootstrap/bootstrap.cpp bootstrap/mpi.cpp bootstrap/mpi_loader.cpp bootstrap/threads.cpp
  bootstrap/rendezvous.cpp bootstrap/tracker_worker.cpp
  context/growth.cpp context/growth_outcome.cpp context/newcomer.cpp context/world.cpp group/member_tree.cpp
  peers/control.cpp peers/control_peer.cpp peers/lifeline.cpp peers/local_ends.cpp peers/numbering.cpp
  peers/death_report.cpp peers/rank_dialer.cpp
  group/letter_transport.cpp link/shm/ring.cpp
  device/device.cpp device/deferred_work.cpp device/memory.cpp device/shared_buffer.cpp
  engine/gpu/arguments.cpp engine/gpu/batch_calls.cpp engine/gpu/counting.cpp
  engine/gpu/fused_call.cpp engine/gpu/fused_calls.cpp
  engine/gpu/gpu_group.cpp engine/gpu/group_memory.cpp engine/gpu/launcher.cpp engine/gpu/outputs.cpp
  engine/gpu/peer_routes.cpp engine/gpu/peer_views.cpp engine/gpu/plan_calls.cpp engine/gpu/plan_program.cpp
  engine/gpu/rank_gpu.cpp engine/gpu/set_up.cpp engine/gpu/stream.cpp engine/gpu/watch.cpp
  engine/gpu/proxy/group_proxy.cpp engine/gpu/proxy/memory.cpp engine/gpu/proxy/network.cpp engine/gpu/proxy/peer.cpp
  engine/gpu/proxy/thread.cpp
  engine/callback_threads.cpp engine/communicator.cpp engine/monitor.cpp engine/operation.cpp engine/plan_cache.cpp
  engine/progress_thread.cpp engine/waiter.cpp
  engine/host/board_call.cpp engine/host/collective.cpp engine/host/message_call.cpp engine/host/network_entry.cpp
  engine/host/stream.cpp
  engine/p2p/directory.cpp engine/p2p/mailbox.cpp engine/p2p/protocol.cpp engine/p2p/transfer_call.cpp
  call/call.cpp call/sequencer.cpp
  group/agreement.cpp context/calibration.cpp
  context/context.cpp context/enrolment.cpp group/group.cpp group/groups.cpp context/routes.cpp
  group/shrink.cpp group/shrink_attempt.cpp group/shrink_contacts.cpp peers/witness.cpp
  health/call_counters.cpp health/meter.cpp link/net/traffic.cpp
  health/census.cpp health/group_state.cpp health/health.cpp health/prober.cpp health/status_service.cpp
  health/trace_file.cpp health/trace_writer.cpp
  health/timeline.cpp health/watchdog.cpp
  link/memory_registry.cpp link/net/circuit.cpp link/net/connector.cpp link/net/transport.cpp
  link/net/detours.cpp link/net/multiplexer.cpp link/shm/link.cpp
  link/in_network/plugin_reduction.cpp link/shm/transport.cpp)
target_link_libraries(tutti_objects PUBLIC tutti_base tutti_plan tutti_topology tutti_cpu_kernels tutti_reducer_link tutti_checksum
  tutti_summary tutti_tracker Boost::headers)

# Each folder is one translation unit: that builds in a third of the time, and lets a small call's path be inlined.
if(NOT CMAKE_UNITY_BUILD)
  get_target_property(sources tutti_objects SOURCES)
  foreach(source IN LISTS sources)
    string(REGEX MATCH "^(engine/gpu|[a-z]+)" folder ${source})
    string(MAKE_C_IDENTIFIER ${folder} group)
    set_source_files_properties(${source} PROPERTIES UNITY_GROUP ${group})
  endforeach()
  set_target_properties(tutti_objects PROPERTIES UNITY_BUILD ON UNITY_BUILD_MODE GROUP)
  # GCC's own limit ends its inlining in so large a unit, which cost an 8-byte call a tenth.
  target_compile_options(tutti_objects PRIVATE -Wno-shadow $<$<CXX_COMPILER_ID:GNU>:--param=inline-unit-growth=200>)
endif()
if(TUTTI_DEMO)
  tutti_join_sources(tutti_objects untimed "(bootstrap|context|device|engine/gpu|group|peers)/" ${untimed_in_demo})
endif()
# Not tutti_objects: GCC takes its --param values from a precompiled header, and would lose the one above.
tutti_precompile_standard_headers(tutti_plan tutti_base)

add_library(tutti SHARED)
add_library(tutti::tutti ALIAS tutti)
target_link_libraries(tutti PRIVATE tutti_objects)
target_include_directories(tutti
  PUBLIC $<BUILD_INTERFACE:${CMAKE_CURRENT_SOURCE_DIR}/include> $<INSTALL_INTERFACE:${CMAKE_INSTALL_INCLUDEDIR}>)
# nodelete: the runtime's threads and MPI's exit handler must outlive a dlclose.
target_link_options(tutti PRIVATE LINKER:--version-script=${CMAKE_CURRENT_SOURCE_DIR}/exports.map LINKER:-z,nodelete)
set_target_properties(tutti PROPERTIES VERSION ${PROJECT_VERSION} SOVERSION 0 INSTALL_RPATH "")

if(MPI_C_FOUND)
  include(CheckSymbolExists)
  set(CMAKE_REQUIRED_INCLUDES ${MPI_C_INCLUDE_DIRS})
  check_symbol_exists(OPEN_MPI mpi.h TUTTI_MPI_IS_OPEN_MPI)
  set(mpi_module tutti-mpi-mpich)
  if(TUTTI_MPI_IS_OPEN_MPI)
    set(mpi_module tutti-mpi-openmpi)
  endif()
  tutti_add_mpi_module(${mpi_module} bootstrap/mpi_module.cpp)
  target_include_directories(${mpi_module} PRIVATE ${CMAKE_CURRENT_SOURCE_DIR})
else()
  message(STATUS "No MPI found: the MPI bootstrap is left out")
endif()
