#include "model/cache_tally.h"

namespace attnquant::detail {
namespace {

void raise(std::atomic<int64_t>& peak, int64_t value) {
  int64_t seen = peak;
  while (seen < value && !peak.compare_exchange_weak(seen, value)) {
  }
}

} // namespace

void CacheTally::add_bytes(int64_t more) {
  bytes += more;
  if (CacheTotals* totals = process_totals) {
    raise(totals->peak_bytes, totals->bytes += more);
  }
}

void CacheTally::add_float_bytes(int64_t more) {
  float_bytes += more;
  if (CacheTotals* totals = process_totals) {
    totals->float_bytes += more;
    totals->holders += more > 0 && !has_held.exchange(true);
  }
}

void CacheTally::add_fused(bool is_first) {
  fused.add(is_first);
  if (CacheTotals* totals = process_totals) {
    totals->fused_calls += is_first;
  }
}

CacheTally::Calls& CacheTally::add_decoded(
    const std::string& operation, bool is_first) {
  if (CacheTotals* totals = process_totals) {
    totals->decoded_calls += is_first;
  }
  Calls& calls = decoded[operation];
  calls.add(is_first);
  return calls;
}

void CacheTotals::note_new_tokens() {
  if (process_totals) {
    raise(process_totals->peak_float_bytes, process_totals->float_bytes);
  }
}

} // namespace attnquant::detail
