#include "Report/Json.h"

#include "Base/Paths.h"

#include "llvm/Support/JSON.h"

using namespace llvm;

namespace attnquant::driver {
namespace {

StringRef statusName(SiteStatus Status) {
  switch (Status) {
  case SiteStatus::Rewritten:
    return "rewritten";
  case SiteStatus::Already:
    return "already";
  case SiteStatus::Skipped:
    return "skipped";
  }
  llvm_unreachable("unknown status");
}

class Writer {
public:
  Writer(raw_ostream &Stream, StringRef Root)
      : Out(Stream, /*IndentSize=*/2), Root(Root) {}

  void report(const Plan &Result) {
    Out.object([&] {
      Out.attribute("version", 1);
      Out.attributeArray("sites", [&] {
        for (const Site &Found : Result.Sites)
          Out.object([&] { site(Found); });
      });
      Out.attributeArray("findings", [&] {
        for (const Finding &Found : Result.Findings)
          Out.object([&] { finding(Found); });
      });
    });
  }

private:
  void text(StringRef Key, StringRef Value) {
    Out.attribute(Key,
                  json::isUTF8(Value) ? Value.str() : json::fixUTF8(Value));
  }

  void place(const Place &Where) {
    text("file", shorten(Where.File, Root));
    Out.attribute("line", Where.Line);
  }

  void finding(const Finding &Found) {
    const FindingKind &Info = Found.Kind;
    text("id", Info.Id);
    text("severity", nameOf(Info.Level));
    text("message", Found.Message);
    text("remedy", Info.Remedy);
    place(Found.Where);
  }

  void operand(const Operand &Input) {
    if (!Input.Quantizer.empty())
      text("quantizer", Input.Quantizer);
    text("text", Input.Text);
    if (!Input.Layout.empty())
      text("layout", Input.Layout);
  }

  void site(const Site &Found) {
    text("owner", Found.Owner);
    text("function", Found.Function);
    text("form", Found.Form);
    text("status", statusName(Found.Status));
    Out.attributeObject("score", [&] { place(Found.Score); });
    Out.attributeObject("context", [&] { place(Found.Context); });
    Out.attributeObject("operands", [&] {
      for (const Operand &Input : Found.Operands)
        Out.attributeObject(Input.Role, [&] { operand(Input); });
    });
    if (Found.Reason)
      Out.attributeObject("finding", [&] { finding(*Found.Reason); });
  }

  json::OStream Out;
  StringRef Root;
};

} // namespace

std::string jsonReport(const Plan &Result, StringRef Root) {
  std::string Text;
  raw_string_ostream Stream(Text);
  Writer(Stream, Root).report(Result);
  return Text + "\n";
}

} // namespace attnquant::driver
