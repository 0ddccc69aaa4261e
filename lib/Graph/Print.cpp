#include "Graph/Print.h"

#include "llvm/ADT/SmallVectorExtras.h"

#include <fmt/format.h>
#include <fmt/ranges.h>

namespace attnquant {

static std::string printInputs(const Value &V);

static std::string printInput(const Value *V) {
  switch (V->Kind) {
  case Op::Integer:
    return std::to_string(V->Number);
  case Op::String:
    return '"' + V->Syntax->Name + '"';
  case Op::Tuple:
    return "{" + printInputs(*V) + "}";
  case Op::Size:
    return fmt::format("size({}, {})", printInputs(*V),
                       V->Axis ? std::to_string(*V->Axis) : "?");
  default:
    return isTensor(V->Kind) ? fmt::format("%{}", V->Id)
                             : std::string(nameOf(V->Kind));
  }
}

static std::string printInputs(const Value &V) {
  return fmt::to_string(
      fmt::join(llvm::map_to_vector(V.Inputs, printInput), ", "));
}

std::string print(const Value &V) {
  std::string Line = fmt::format("%{} = {}", V.Id, nameOf(V.Kind));
  if (!V.Equation.empty())
    Line += " \"" + V.Equation + '"';
  if (!V.Inputs.empty())
    Line += " (" + printInputs(V) + ")";
  if (V.Rank != 0)
    Line += fmt::format(" rank {}", V.Rank);
  return Line + (V.isActivation() ? " activation"
                 : V.IsWeight     ? " weight"
                                  : "");
}

std::string print(const Graph &G) {
  std::string Text;
  for (const Value &V : G.Values)
    if (isTensor(V.Kind))
      Text += print(V) + "\n";
  return Text;
}

} // namespace attnquant
