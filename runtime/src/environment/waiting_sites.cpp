#include "environment/waiting_sites.h"

#include <algorithm>

namespace attnquant::detail {

void WaitingSites::add(const std::shared_ptr<Quantizer>& quantizer) {
  const Kind kind{quantizer->owner_class(), quantizer->site().prefix};
  const std::thread::id thread = std::this_thread::get_id();
  const auto name_in = [&](const Entry& site) {
    return collected_name(*quantizer, site.order);
  };
  const auto latest =
      std::find_if(sites_.rbegin(), sites_.rend(), [&](const Entry& site) {
        return site.thread == thread && site.kind == kind;
      });
  const bool has_room =
      latest != sites_.rend() &&
      std::ranges::none_of(latest->members, [&](const auto& member) {
        return member.first == name_in(*latest);
      });
  Entry& site = has_room
                    ? *latest
                    : sites_.emplace_back(Entry{kind, thread, counts_[kind]++});
  site.members.emplace_back(name_in(site), quantizer);
}

std::vector<Member> WaitingSites::take(const Quantizer& called) {
  // Another thread may still be making its latest site.
  std::map<std::thread::id, const Entry*> unfinished;
  for (const Entry& site : sites_) {
    unfinished[site.thread] = &site;
  }
  unfinished.erase(std::this_thread::get_id());

  std::vector<Member> taken;
  sites_.remove_if([&](const Entry& site) {
    std::vector<Member> members;
    bool is_called = false;
    for (const auto& [name, weak] : site.members) {
      if (auto quantizer = weak.lock();
          quantizer && quantizer->care() == Care::kWaiting) {
        is_called |= quantizer.get() == &called;
        members.push_back(describe(name, std::move(quantizer)));
      }
    }
    if (!is_called && !members.empty() &&
        (members.size() < site.members.size() ||
         unfinished[site.thread] == &site)) {
      return false;
    }
    taken.insert(taken.end(), members.begin(), members.end());
    return true;
  });
  link_sites(taken);
  return taken;
}

} // namespace attnquant::detail
