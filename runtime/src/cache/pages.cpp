#include "cache/pages.h"

#include <algorithm>

namespace attnquant::detail {
namespace {

/// A shorter page is copied to make room, since each page costs attention time.
constexpr int64_t kShortPage = 512;
/// Attention is quickest where pages end at a multiple of this.
constexpr int64_t kAlignment = 16;

} // namespace

template <typename Make>
Page Pages::remake(const Page& page, const Make& make) {
  const StorageMode mode;
  Page result = page;
  for (at::Tensor* rows : {&result.bytes, &result.marks}) {
    if (rows->defined()) {
      *rows = make(*rows, kTokenAxis);
    }
  }

  for (at::Tensor* table : {&result.scale, &result.zero_point}) {
    if (table->defined()) {
      *table = make(table->mT(), -1).mT();
    }
  }
  const auto address = [](const at::Tensor& t) {
    return t.defined() ? static_cast<char*>(t.mutable_data_ptr()) : nullptr;
  };
  result.capacity = result.bytes.size(kTokenAxis);
  result.addresses = {
      address(result.bytes), address(result.scale), address(result.zero_point)};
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

Pages::Pages(Codes shape, int64_t position, int64_t reserved)
    : shape_{std::move(shape)},
      begin_(position),
      end_(position),
      reserved_(reserved) {}

Pages Pages::clone() const {
  Pages copy = *this;
  for (Page& page : copy.pages_) {
    page = remake(page, [](const at::Tensor& t, int64_t) { return t.clone(); });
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

void Pages::make_room(int64_t tokens) {
  if (end_ + tokens > limit()) {
    size_t first_page = pages_.size();
    if (!pages_.empty() && pages_.front().first < begin_) {
      first_page = 0; // A window has moved on.
    } else if (!pages_.empty() && pages_.back().capacity < kShortPage) {
      --first_page;
    }
    rebuild(first_page, limit_for(size() + tokens));
  }
  for_each_run(
      end_, end_ + tokens, [](const Page& page, int64_t offset, int64_t count) {
        if (page.marks.defined()) {
          page.marks.narrow(kTokenAxis, offset, count).zero_();
        }
      });
}

void Pages::reserve(int64_t tokens) {
  reserved_ = tokens;
  if (begin_ + tokens > limit()) {
    rebuild(pages_.size(), begin_ + tokens);
  }
}

void Pages::hold(int64_t begin, int64_t end) {
  begin_ = begin;
  end_ = end;
  const auto is_roomy = [&] {
    return !pages_.empty() && limit() - pages_.front().first >
                                  std::max(size() + size() / 12, reserved_);
  };
  if (!is_roomy()) {
    return;
  }
  std::erase_if(pages_, [&](const Page& page) {
    return page.first >= std::max(end_, begin_ + reserved_) ||
           page.limit() <= begin_;
  });
  if (is_roomy()) {
    rebuild(
        pages_.front().first < begin_ ? 0 : pages_.size() - 1,
        limit_for(size()));
  }
  count_bytes();
}

void Pages::rebuild(size_t first_page, int64_t limit) {
  const int64_t first = std::max(
      begin_,
      first_page < pages_.size() ? pages_[first_page].first : this->limit());
  Page page = remake(shape_, [&](const at::Tensor& t, int64_t axis) {
    at::DimVector sizes(t.sizes());
    sizes.end()[axis] = limit - first;
    return at::empty(sizes, t.options());
  });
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
  const auto choose = [&](const at::Tensor& t, int64_t) {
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
    for (const at::Tensor* t :
         {&page.bytes, &page.scale, &page.zero_point, &page.marks}) {
      nbytes_ += t->defined() ? static_cast<int64_t>(t->nbytes()) : 0;
    }
  }
}

} // namespace attnquant::detail
