#include "Driver/Blame.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

using Trial = function_ref<Errors(const BitVector &)>;

std::vector<size_t> listOf(const BitVector &Changes) {
  return {Changes.set_bits_begin(), Changes.set_bits_end()};
}

/// Numbers the suspects, and for each bit tries those that have it and those
/// that lack it. An error with one cause shows in one trial of every pair, and
/// so spells its cause's number. The same trials serve all errors at once.
Guilty spellCauses(const BitVector &Made, const Errors &Found,
                   const BitVector &Suspected, Trial Try) {
  std::vector<size_t> Suspects = listOf(Suspected);
  BitVector Others = Made;
  Others.reset(Suspected);
  std::vector<std::pair<const CompileError *, size_t>> Open;
  std::set<ErrorId> Unexplained = idsOf(Try(Others));
  for (const CompileError &Each : Found)
    if (!Unexplained.contains(idOf(Each)))
      Open.emplace_back(&Each, 0);

  for (size_t Bit = 1; Bit < Suspects.size() && !Open.empty(); Bit *= 2) {
    BitVector With = Others, Without = Others;
    for (size_t Number = 0; Number < Suspects.size(); ++Number)
      (Number & Bit ? With : Without).set(Suspects[Number]);
    std::set<ErrorId> InWith = idsOf(Try(With)),
                      InWithout = idsOf(Try(Without));
    erase_if(Open, [&](const auto &Each) {
      ErrorId Id = idOf(*Each.first);
      return InWith.contains(Id) == InWithout.contains(Id);
    });
    for (auto &[Error, Number] : Open)
      if (InWith.contains(idOf(*Error)))
        Number |= Bit;
  }

  Guilty Result;
  for (auto [Error, Number] : Open)
    if (Number < Suspects.size())
      Result.try_emplace(Suspects[Number], *Error);
  return Result;
}

/// For errors with several causes: adds to Made, which passes, those of Changes
/// that keep it so.
void admit(ArrayRef<size_t> Changes, BitVector &Made, Trial Try,
           Guilty &Result) {
  BitVector More = Made;
  for (size_t Change : Changes)
    More.set(Change);
  Errors Found = Try(More);
  if (Found.empty()) {
    Made = More;
  } else if (Changes.size() == 1) {
    Result.try_emplace(Changes.front(), Found.front());
  } else {
    admit(Changes.take_front(Changes.size() / 2), Made, Try, Result);
    admit(Changes.drop_front(Changes.size() / 2), Made, Try, Result);
  }
}

} // namespace

ErrorId idOf(const CompileError &Error) {
  return {Error.Spots.empty() ? Place() : Error.Spots.front().Where,
          Error.Message};
}

std::set<ErrorId> idsOf(const Errors &Found) {
  auto Ids = map_range(Found, idOf);
  return {Ids.begin(), Ids.end()};
}

Guilty blame(size_t Count, Trial Try,
             function_ref<std::vector<size_t>(const CompileError &)> Suspects) {
  Guilty Result;
  BitVector Made(Count, true);
  // One error can hide another, so it takes rounds.
  for (Errors Found; !(Found = Try(Made)).empty();) {
    BitVector Suspected(Count);
    for (const CompileError &Each : Found)
      for (size_t Change : Suspects(Each))
        Suspected.set(Change);
    Suspected &= Made;
    Guilty Proved = spellCauses(Made, Found, Suspected, Try);
    if (Proved.empty() && Suspected != Made)
      Proved = spellCauses(Made, Found, Made, Try);
    if (Proved.empty()) {
      BitVector Admitted(Count);
      admit(listOf(Made), Admitted, Try, Result);
      break;
    }
    for (size_t Change : make_first_range(Proved))
      Made.reset(Change);
    Result.merge(Proved);
  }
  return Result;
}

} // namespace attnquant::driver
