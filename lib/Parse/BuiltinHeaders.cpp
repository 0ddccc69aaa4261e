#include "Parse/BuiltinHeaders.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

/// GCC's omp.h is private to GCC, and Clang's is a separate package. ATen
/// includes one under -fopenmp.
constexpr const char *OpenMP = R"(#pragma once
typedef struct { void *state; } omp_lock_t;
typedef struct { void *state; } omp_nest_lock_t;
typedef enum {
  omp_sched_static = 1, omp_sched_dynamic, omp_sched_guided, omp_sched_auto
} omp_sched_t;
extern "C" {
int omp_get_thread_num(), omp_get_num_threads(), omp_get_max_threads(),
    omp_get_num_procs(), omp_get_thread_limit(), omp_in_parallel(),
    omp_get_dynamic(), omp_get_nested(), omp_get_level(),
    omp_get_active_level(), omp_get_max_active_levels(), omp_get_team_size(int),
    omp_test_lock(omp_lock_t *), omp_test_nest_lock(omp_nest_lock_t *);
void omp_set_num_threads(int), omp_set_dynamic(int), omp_set_nested(int),
    omp_set_max_active_levels(int), omp_set_schedule(omp_sched_t, int),
    omp_get_schedule(omp_sched_t *, int *), omp_init_lock(omp_lock_t *),
    omp_destroy_lock(omp_lock_t *), omp_set_lock(omp_lock_t *),
    omp_unset_lock(omp_lock_t *), omp_init_nest_lock(omp_nest_lock_t *),
    omp_destroy_nest_lock(omp_nest_lock_t *),
    omp_set_nest_lock(omp_nest_lock_t *), omp_unset_nest_lock(omp_nest_lock_t *);
double omp_get_wtime(), omp_get_wtick();
}
)";

constexpr struct {
  const char *Name;
  const char *Text;
} Headers[] = {
    // The main file of a cache entry.
    {"attnquant-prefix.h", ""},
    {"omp.h", OpenMP},
#include "RuntimeHeaders.inc"
};

} // namespace

IntrusiveRefCntPtr<vfs::FileSystem> builtinHeaders() {
  auto Files = makeIntrusiveRefCnt<vfs::InMemoryFileSystem>();
  for (auto [Name, Text] : Headers)
    Files->addFile(BuiltinFolder + "/" + Name, /*ModificationTime=*/0,
                   MemoryBuffer::getMemBuffer(Text));
  return Files;
}

} // namespace attnquant::driver
