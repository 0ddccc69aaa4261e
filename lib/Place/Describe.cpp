#include "Place/Describe.h"

#include "Match/Upstream.h"

#include <fmt/format.h>

namespace attnquant {

namespace finding {
constexpr FindingKind FusedKernel{
    "fused-kernel", Severity::Warning,
    "pass the kernel's q, k and v through the quantizers by hand, or turn the "
    "kernel off while you measure"};
constexpr FindingKind SharedScore{
    "shared-score", Severity::Remark,
    "give the q and k quantizers the same format, or compute the scores twice"};
constexpr FindingKind ScaledOperand{
    "scaled-operand", Severity::Remark,
    "to export the scales of the cached tensor, revert and run with "
    "--kv-at=cache"};
} // namespace finding

static std::string formOf(const Value &Product) {
  return lookupOp(Product.Syntax->Name).Form.str();
}

static std::vector<Note> trace(const Flow &Way, const Site &Report) {
  auto Is = [&](Role R) {
    return Report.Operands.empty() ? ""
                                   : fmt::format(", {} is '{}'", roleName(R),
                                                 Report.Operands[R].Text);
  };
  if (Way.Score == Way.Context)
    return {{Report.Score,
             "attention in one call" + Is(Query) + Is(Key) + Is(Val)}};

  std::vector<Note> Notes = {
      {Report.Score, "score product" + Is(Query) + Is(Key)}};
  for (const Value *Step : Way.Steps) {
    const std::string &Name = Step->Syntax->Name;
    if (Step == Way.Softmax)
      Notes.push_back({Step->place(), "softmax over the scores"});
    else if (Step->Kind == Op::Argument && Step->In->Caller)
      Notes.push_back({Step->In->Caller->place(*Step->In->Call),
                       Step->In->Closure
                           ? "into a lambda"
                           : "into '" + Step->In->Code->Decl.Name + "'"});
    else if (Step->Syntax->Kind == Node::Library && Step->Kind != Op::Phi &&
             Step->Kind != Op::Read)
      Notes.push_back({Step->place(), "through " + Name});
  }
  Notes.push_back({Report.Context, "context product" + Is(Val)});
  return Notes;
}

void describeOperands(const Wraps &Operands, Site &Report) {
  Report.Operands.clear();
  for (const Wrap &W : Operands)
    if (llvm::none_of(Report.Operands,
                      [&](const Operand &O) { return O.Role == W.Role; }))
      Report.Operands.push_back({W.Role, W.Name,
                                 W.In->Code->File->text(W.Bytes).str(),
                                 W.Axes.argument()});
  Report.Status = llvm::all_of(Operands, std::mem_fn(&Wrap::IsPresent))
                      ? SiteStatus::Already
                      : SiteStatus::Rewritten;
}

Site describeSite(const Match &M, const Wraps *Operands) {
  const Value &Score = *M.Way.Score, &Context = *M.Way.Context;
  Site Report;
  Report.Score = Score.place();
  Report.Context = Context.place();
  Report.Form = formOf(Score) == formOf(Context) ||
                        formOf(Score) == "baddbmm" || formOf(Score) == "addmm"
                    ? formOf(Score)
                    : "mixed";
  const Frame *In = Operands ? (*Operands)[Query].In : commonFrame(M.Way);
  while (!In->Object)
    In = In->Caller;
  Report.Function = In->Code->Decl.Name;

  if (Operands)
    describeOperands(*Operands, Report);
  for (Role R : Roles) {
    const Use &U = M.Operands[R];
    if (Operands || !U.Product)
      break;
    const Node *Written = U.Product->Written[U.Side];
    Report.Operands.push_back(
        {roleName(R), "",
         Written ? U.Product->In->Code->File->text(Written->Bytes).str() : "",
         Layout{U.Layout}.argument()});
  }
  Report.Trace = trace(M.Way, Report);
  return Report;
}

std::vector<Finding> describeCaveats(const Match &M, const Wraps &Operands) {
  std::vector<Finding> Remarks;
  if (M.TradesRoles)
    Remarks.push_back(
        {finding::SharedScore, M.Way.Context->place(),
         "this context uses the scores transposed, so its queries "
         "pass the k quantizer and its keys the q quantizer"});
  // Scales are exported for k and v, and only a wrap at a product has Passed.
  for (const Wrap &W : llvm::drop_begin(Operands))
    if (const Value *Step = W.Passed ? findScaleOrRepeat(*W.Passed) : nullptr) {
      const char *Done = isMove(Step->Kind) ? "repeated" : "scaled";
      Remarks.push_back(
          {finding::ScaledOperand,
           W.In->place(*W.Call),
           fmt::format("{0} is wrapped after it is {1}, so its scales describe "
                       "the {1} tensor, "
                       "not the one that a cache would hold",
                       W.Role, Done),
           {{Step->place(), fmt::format("it is {} here", Done)}}});
      break;
    }
  return Remarks;
}

Site describeKernel(const Value &Call, const Match *Bypassed) {
  const std::string &Name = Call.Syntax->Name;
  Site Report;
  Report.Function = Call.In->Code->Decl.Name;
  Report.Form = "kernel";
  Report.Score = Report.Context = Call.place();
  Report.Reason = {
      finding::FusedKernel, Call.place(),
      fmt::format("'{}' looks like attention, and is not quantized: "
                  "its definition is not in this run",
                  Name)};
  if (Bypassed) {
    Report.Reason->Message = fmt::format(
        "'{}' takes the same q, k and v, and bypasses the quantizers", Name);
    Report.Reason->Notes = {
        {Bypassed->Way.Score->place(), "the other path is here"}};
  }
  return Report;
}

} // namespace attnquant
