// The one source that the tool is run on. Each build of it renames the
// namespace, so that one program can hold them all.
#include "back_ends.h"
#include "cache_by_pointer.h"
#include "captured_vectors.h"
#include "cloned_past.h"
#include "copied_handles.h"
#include "doubled_buffer.h"
#include "einsum_tokens_first.h"
#include "encoder_memory.h"
#include "folded_after_cache.h"
#include "foreign_handles.h"
#include "grown_by_zeros.h"
#include "joined_heads.h"
#include "moved_pointer.h"
#include "no_heads.h"
#include "one_buffer.h"
#include "optional_tuple.h"
#include "paged_blocks.h"
#include "paged_slots.h"
#include "products.h"
#include "reordered_beams.h"
#include "returned_struct.h"
#include "self_or_cross.h"
#include "shifted_window.h"
#include "sliding_window.h"
#include "stacked_pair.h"
#include "struct_by_reference.h"
#include "tokens_first.h"
#include "translator.h"
#include "transported.h"
#include "transposed_keys.h"
#include "unseen_writer.h"
#include "views_of_layers.h"
#include "whole_buffer.h"

namespace cache_models {

// Unlike make_shared, this instantiates next to nothing for each model.
template <typename Model, auto... arguments>
std::unique_ptr<Generator> make() {
  return std::unique_ptr<Generator>(new Model(arguments...));
}

Catalog catalog() {
  return {
      {"back_ends::Sdpa", make<back_ends::Model, back_ends::BackEnd::kSdpa>},
      {"back_ends::Eager", make<back_ends::Model, back_ends::BackEnd::kEager>},
      {"back_ends::Kernel",
       make<back_ends::Model, back_ends::BackEnd::kKernel>},
      {"cache_by_pointer", make<cache_by_pointer::Model>},
      {"captured_vectors", make<captured_vectors::Model>},
      {"cloned_past", make<cloned_past::Model>},
      {"copied_handles", make<copied_handles::Model>},
      {"doubled_buffer", make<doubled_buffer::Model>},
      {"einsum_tokens_first", make<einsum_tokens_first::Model>},
      {"encoder_memory", make<encoder_memory::Model>},
      {"folded_after_cache", make<folded_after_cache::Model>},
      {"foreign_handles", make<foreign_handles::Model>},
      {"grown_by_zeros", make<grown_by_zeros::Model>},
      {"joined_heads", make<joined_heads::Model>},
      {"moved_pointer", make<moved_pointer::Model>},
      {"no_heads", make<no_heads::Model>},
      {"one_buffer", make<one_buffer::Model>},
      {"optional_tuple", make<optional_tuple::Model>},
      {"paged_blocks", make<paged_blocks::Model>},
      {"paged_slots", make<paged_slots::Model>},
      {"products::Interleaved", make<OneLayer<products::Interleaved>>},
      {"products::SelectedHeads", make<OneLayer<products::SelectedHeads>>},
      {"products::RepeatedOnNewAxis",
       make<OneLayer<products::RepeatedOnNewAxis>>},
      {"products::ExpandedHead", make<OneLayer<products::ExpandedHead>>},
      {"products::BroadcastHead", make<OneLayer<products::BroadcastHead>>},
      {"products::GroupedEinsum", make<OneLayer<products::GroupedEinsum>>},
      {"products::RepeatedAndFolded",
       make<OneLayer<products::RepeatedAndFolded>>},
      {"products::ScaledKeys", make<OneLayer<products::ScaledKeys>>},
      {"reordered_beams", make<reordered_beams::Model>},
      {"returned_struct", make<returned_struct::Model>},
      {"self_or_cross", make<self_or_cross::Model>},
      {"shifted_window", make<shifted_window::Model>},
      {"sliding_window", make<sliding_window::Model>},
      {"stacked_pair", make<stacked_pair::Model>},
      {"struct_by_reference", make<struct_by_reference::Model>},
      {"tokens_first", make<tokens_first::Model>},
      {"translator", make<translator::Model>},
      {"transported", make<transported::Model>},
      {"transposed_keys", make<transposed_keys::Model>},
      {"unseen_writer::Grown", make<OneLayer<unseen_writer::Grown>>},
      {"unseen_writer::Preallocated",
       make<OneLayer<unseen_writer::Preallocated>>},
      {"views_of_layers", make<views_of_layers::Model>},
      {"whole_buffer", make<whole_buffer::Model>}};
}

} // namespace cache_models
