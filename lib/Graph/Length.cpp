#include "Graph/Length.h"

#include "Graph/Axes.h"

namespace attnquant {

/// Each question looks at no more values than this, so a run stays linear.
constexpr unsigned MaxSteps = 32;

bool Length::equals(const Length &Other) const {
  return llvm::any_of(
      Names, [&](auto Name) { return llvm::is_contained(Other.Names, Name); });
}

void Length::merge(const Length &Same) {
  IsOne |= Same.IsOne;
  IsMany |= Same.IsMany;
  llvm::append_range(Names, Same.Names);
}

/// Whether V has its first input's lengths, as far as it has that axis at all.
static bool keepsLength(const Value &V, bool IsLast) {
  auto IsNumber = [](const Value *Other) {
    return has(Other->Kind, trait::Plain) || Other->IsNumber;
  };
  if (V.Kind == Op::Linear)
    return !IsLast;
  if (V.Kind == Op::Product)
    return !IsLast && V.Equation.starts_with(".lc,") &&
           V.Equation.ends_with(".lr") && !V.input(1)->isActivation();
  if (isMove(V.Kind))
    return !has(V.Kind, trait::Resizes);
  return has(V.Kind, trait::Unmixed) && !isGather(V.Kind) &&
         llvm::all_of(llvm::drop_begin(V.Inputs), IsNumber);
}

Length Length::trace(const Value *At, unsigned Rank, unsigned Axis,
                     unsigned &Steps) {
  Length Found;
  for (; ++Steps < MaxSteps; At = At->input(0)) {
    Found.Names.append({{At, Axis}, {At, int64_t{Axis} - Rank}});
    if (auto Sizes = listOf(At->input(1));
        At->Kind == Op::Reshape && Sizes && Sizes->size() == Rank)
      Found.merge(measure(*(*Sizes)[Axis], Steps));
    Found.IsMany |=
        At->Kind == Op::Concat && axisOf(At->Inputs.back(), Rank) == Axis;
    // A cache is a cat on all steps but the first.
    if (At->Kind == Op::Phi)
      for (const Value *Option : At->Inputs)
        Found.IsMany |= trace(Option, Rank, Axis, Steps).IsMany;

    bool IsKept = keepsLength(*At, Axis + 1 == Rank);
    if (!IsKept && At->Kind != Op::Index)
      break;
    Axes Labels(Rank, BatchAxis);
    Labels[Axis] = 't';
    std::vector<Axes> Before = axesBefore(*At, Labels);
    Found.IsDoubtful |= Before.empty();
    if (Before.size() != 1)
      break;
    Found.IsOne |= !llvm::is_contained(Before.front(), 't');
    if (Found.IsOne || !IsKept)
      break;
    Rank = Before.front().size();
    Axis = Before.front().find('t');
  }
  return Found;
}

Length Length::measure(const Value &Size, unsigned &Steps) {
  Length Found;
  if (Size.Kind == Op::Integer) {
    Found.IsOne = Size.Number == 1;
    Found.IsMany = Size.Number > 1;
    if (Size.Number > 0)
      Found.Names.emplace_back(nullptr, Size.Number);
    return Found;
  }
  Found.Names.emplace_back(&Size, 0);
  if (!Size.Axis)
    return Found;
  const Value *Of = Size.input(0);
  while (isAlias(Of->Kind))
    Of = Of->input(0);
  Found.Names.emplace_back(Of, *Size.Axis);
  int64_t Axis = *Size.Axis + (*Size.Axis < 0 ? Of->Rank : 0);
  if (Axis >= 0 && Axis < Of->Rank)
    Found.merge(trace(Of, Of->Rank, Axis, Steps));
  return Found;
}

Length Length::of(const Value &Tensor, unsigned Rank, unsigned Axis) {
  unsigned Steps = 0;
  return trace(&Tensor, Rank, Axis, Steps);
}

Length Length::of(const Value &Size) {
  unsigned Steps = 0;
  return measure(Size, Steps);
}

} // namespace attnquant
