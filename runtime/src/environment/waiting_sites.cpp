#include "environment/waiting_sites.h"

#include <algorithm>

namespace attnquant::detail {

std::vector<Member> WaitingSites::Entry::waiting() const {
  std::vector<Member> found;
  for (const auto& [name, weak] : members) {
    if (auto quantizer = weak.lock();
        quantizer && quantizer->care() == Care::kWaiting) {
      found.push_back(describe(name, std::move(quantizer)));
    }
  }
  return found;
}

std::string WaitingSites::add(const std::shared_ptr<Quantizer>& quantizer) {
  const Kind kind{
      quantizer->owner_class(),
      quantizer->site().module_label + quantizer->site().prefix};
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
  return site.members.emplace_back(name_in(site), quantizer).first;
}

std::vector<Member> WaitingSites::all() const {
  std::vector<Member> members;
  for (const Entry& site : sites_) {
    std::ranges::move(site.waiting(), std::back_inserter(members));
  }
  return members;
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
    const std::vector<Member> members = site.waiting();
    const bool is_called =
        std::ranges::any_of(members, [&](const Member& member) {
          return member.quantizer.get() == &called;
        });
    const bool is_whole = members.size() == site.members.size() &&
                          unfinished[site.thread] != &site;
    if (!is_called && !is_whole) {
      // One that the program has taken over may yet come back.
      return std::ranges::all_of(site.members, [](const auto& member) {
        return member.second.expired();
      });
    }
    taken.insert(taken.end(), members.begin(), members.end());
    return true;
  });
  link_sites(taken);
  return taken;
}

} // namespace attnquant::detail
