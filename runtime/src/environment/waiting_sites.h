// The quantizers of the process that have been made and not yet configured.
#pragma once

#include "model/collection.h"

#include <list>
#include <thread>

namespace attnquant::detail {

/// Names them as a Collector does, but keeps a site together where several
/// threads make models at once. Not thread-safe.
class WaitingSites {
 public:
  /// Returns its name.
  std::string add(const std::shared_ptr<Quantizer>& quantizer);

  /// Also those whose site is not whole.
  std::vector<Member> all() const;

  /// The site of `called`, and each other one that is whole.
  std::vector<Member> take(const Quantizer& called);

 private:
  /// A class, and the prefix of one of its sites.
  using Kind = std::pair<std::string, std::string>;

  struct Entry {
    Kind kind;
    std::thread::id thread;
    int64_t order;
    std::vector<std::pair<std::string, std::weak_ptr<Quantizer>>> members = {};

    std::vector<Member> waiting() const;
  };

  /// The latest comes last.
  std::list<Entry> sites_;
  std::map<Kind, int64_t> counts_;
};

} // namespace attnquant::detail
