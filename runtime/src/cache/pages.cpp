#include "cache/pages.h"

#include <c10/util/strides.h>

#include <algorithm>

namespace attnquant::detail {
namespace {

/// A shorter page is copied to make room, since each page costs attention time.
constexpr int64_t kShortPage = 512;
/// Attention is quickest where pages end at a multiple of this.
constexpr int64_t kAlignment = 16;
/// A shorter window is copied now and then, since its pages would be tiny.
constexpr int64_t kLongWindow = 2048;

void note_addresses(Page& page) {
  const auto address = [](const at::Tensor& t) {
    return t.defined() ? static_cast<char*>(t.mutable_data_ptr()) : nullptr;
  };
  page.capacity = page.bytes.size(kTokenAxis);
  page.addresses = {
      address(page.bytes), address(page.scale), address(page.zero_point)};
}

} // namespace

Page new_page(const Codes& shape, at::IntArrayRef planes, int64_t capacity) {
  const StorageMode mode;
  const auto make = [&](const at::Tensor& like, bool has_tokens_innermost) {
    if (!like.defined()) {
      return like;
    }
    at::DimVector sizes(planes);
    sizes.append({capacity, like.size(-1)});
    at::DimVector strides = c10::contiguous_strides(sizes);
    if (has_tokens_innermost) {
      strides.end()[kTokenAxis] = 1;
      strides.back() = capacity;
    }
    return at::empty_strided(sizes, strides, like.options());
  };
  Page page{
      {make(shape.bytes, false),
       make(shape.scale, true),
       make(shape.zero_point, true)}};
  note_addresses(page);
  return page;
}

int64_t bytes_of(const Page& page) {
  return bytes_of(page.bytes) + bytes_of(page.scale) +
         bytes_of(page.zero_point) + bytes_of(page.marks);
}

template <typename Make>
Page Pages::remake(const Page& page, const Make& make) {
  const StorageMode mode;
  Page result = page;
  for (at::Tensor* rows : {&result.bytes, &result.marks}) {
    if (rows->defined()) {
      *rows = make(*rows);
    }
  }

  for (at::Tensor* table : {&result.scale, &result.zero_point}) {
    if (table->defined()) {
      *table = make(table->mT()).mT();
    }
  }
  note_addresses(result);
  return result;
}

template <typename Action>
void Pages::for_each_run(
    int64_t begin, int64_t end, const Action& action) const {
  auto page = std::ranges::upper_bound(pages_, begin, {}, &Page::limit);
  for (; begin < end; ++page) {
    const int64_t tokens = std::min(end, page->limit()) - begin;
    action(*page, begin - page->first, tokens);
    begin += tokens;
  }
}

Pages::Pages(Codes shape, const Room& room)
    : shape_{std::move(shape)},
      begin_(room.position),
      end_(room.position),
      reserved_(room.reserved),
      longest_page_(
          room.window.value_or(0) >= kLongWindow
              ? room.window.value_or(0) / 32 / kAlignment * kAlignment
              : 0) {}

Pages Pages::clone() const {
  Pages copy = *this;
  for (Page& page : copy.pages_) {
    page = remake(page, [](const at::Tensor& t) { return t.clone(); });
  }
  return copy;
}

c10::SmallVector<PageRun, 4> Pages::runs(int64_t begin, int64_t end) const {
  c10::SmallVector<PageRun, 4> result;
  for_each_run(
      begin, end, [&](const Page& page, int64_t offset, int64_t tokens) {
        result.push_back({&page, offset, tokens});
      });
  return result;
}

int64_t Pages::limit_for(int64_t tokens) const {
  if (tokens <= reserved_) {
    return begin_ + reserved_;
  }
  const int64_t wanted = begin_ + with_spare_room(tokens);
  const int64_t aligned = wanted / kAlignment * kAlignment;
  return 2 * (wanted - aligned) <= wanted - begin_ - tokens ? aligned : wanted;
}

bool Pages::is_to_compact() const {
  return longest_page_ == 0 && !pages_.empty() && pages_.front().first < begin_;
}

void Pages::extend(int64_t needed, int64_t wanted) {
  const int64_t longest = longest_page_ > 0 ? longest_page_ : wanted;
  while (limit() < needed) {
    const bool is_short = !pages_.empty() && pages_.back().capacity <
                                                 std::min(kShortPage, longest);
    const int64_t first = is_short ? pages_.back().first : limit();
    rebuild(
        is_to_compact() ? 0 : pages_.size() - is_short,
        std::min(wanted, first + longest));
  }
}

void Pages::make_room(int64_t tokens) {
  extend(end_ + tokens, limit_for(size() + tokens));
  for_each_run(
      end_, end_ + tokens, [](const Page& page, int64_t offset, int64_t count) {
        if (page.marks.defined()) {
          page.marks.narrow(kTokenAxis, offset, count).zero_();
        }
      });
}

void Pages::reserve(int64_t tokens) {
  reserved_ = tokens;
  extend(begin_ + tokens, begin_ + tokens);
}

void Pages::hold(int64_t begin, int64_t end) {
  if (begin == begin_ && end == end_) {
    return;
  }
  begin_ = begin;
  end_ = end;
  const auto is_roomy = [&] {
    const int64_t first = is_to_compact() ? pages_.front().first : begin_;
    return limit() - first > std::max(size() + size() / 12, reserved_);
  };
  const int64_t kept =
      is_roomy() ? std::max(end_, begin_ + reserved_) : limit();
  if (std::erase_if(pages_, [&](const Page& page) {
        return page.first >= kept || page.limit() <= begin_;
      }) > 0) {
    count_bytes();
  }
  drop_unset_marks();
  if (is_roomy()) {
    rebuild(
        is_to_compact() ? 0 : pages_.size() - 1,
        std::min(limit(), limit_for(size())));
  }
}

void Pages::drop_unset_marks() {
  for (Page& page : pages_) {
    if (page.marks.defined() && page.marks.is_cpu() &&
        !page.marks
             .slice(
                 kTokenAxis,
                 std::max<int64_t>(begin_ - page.first, 0),
                 std::max<int64_t>(end_ - page.first, 0))
             .any()
             .item<bool>()) {
      page.marks.reset();
      count_bytes();
    }
  }
}

void Pages::rebuild(size_t first_page, int64_t limit) {
  const int64_t first = std::max(
      begin_,
      first_page < pages_.size() ? pages_[first_page].first : this->limit());
  Page page = new_page(shape_, shape_.bytes.sizes().slice(0, 2), limit - first);
  page.first = first;
  int64_t done = 0;
  for_each_run(
      first, end_, [&](const Page& old, int64_t offset, int64_t tokens) {
        for (at::Tensor Codes::* plane :
             {&Codes::bytes, &Codes::scale, &Codes::zero_point}) {
          if ((old.*plane).defined()) {
            (page.*plane)
                .narrow(kTokenAxis, done, tokens)
                .copy_((old.*plane).narrow(kTokenAxis, offset, tokens));
          }
        }
        done += tokens;
      });
  const at::Tensor kept_marks = marks(first, end_);
  pages_.resize(first_page);
  pages_.push_back(std::move(page));
  if (kept_marks.defined()) {
    mark(first, kept_marks);
  }
  count_bytes();
}

void Pages::select(const at::Tensor& indices) {
  const auto choose = [&](const at::Tensor& t) {
    return t.index_select(0, indices);
  };
  // One page at a time, so that the cache is never there twice.
  for (Page& page : pages_) {
    page = remake(page, choose);
  }
  shape_ = remake(shape_, choose);
  count_bytes();
}

void Pages::mark(int64_t position, const at::Tensor& flags) {
  for (Page& page : pages_) {
    const int64_t begin = std::max(position, page.first);
    const int64_t tokens =
        std::min(position + flags.size(kTokenAxis), page.limit()) - begin;
    if (tokens <= 0) {
      continue;
    }
    if (!page.marks.defined()) {
      const StorageMode mode;
      page.marks = at::zeros(
          {flags.size(0), flags.size(1), page.capacity, flags.size(3)},
          flags.options());
      count_bytes();
    }
    page.marks.narrow(kTokenAxis, begin - page.first, tokens)
        .copy_(flags.narrow(kTokenAxis, begin - position, tokens));
  }
}

at::Tensor Pages::marks(int64_t begin, int64_t end) const {
  at::Tensor result;
  for_each_run(
      begin, end, [&](const Page& page, int64_t offset, int64_t tokens) {
        if (!page.marks.defined()) {
          return;
        }
        if (!result.defined()) {
          result = page.marks.new_zeros(
              {page.marks.size(0),
               page.marks.size(1),
               end - begin,
               page.marks.size(3)});
        }
        result.narrow(kTokenAxis, page.first + offset - begin, tokens)
            .copy_(page.marks.narrow(kTokenAxis, offset, tokens));
      });
  return result;
}

bool Pages::has_marks() const {
  return std::ranges::any_of(
      pages_, [](const Page& page) { return page.marks.defined(); });
}

void Pages::count_bytes() {
  nbytes_ = 0;
  for (const Page& page : pages_) {
    nbytes_ += bytes_of(page);
  }
}

} // namespace attnquant::detail
