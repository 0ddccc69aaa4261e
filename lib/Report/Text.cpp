#include "Report/Text.h"

#include "Base/Paths.h"

#include "llvm/Support/WithColor.h"

#include <fmt/format.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

std::string counted(size_t Count, std::string_view Noun) {
  return fmt::format("{} {}{}", Count, Noun, Count == 1 ? "" : "s");
}

/// Users' expressions may span lines; a diagnostic does not.
std::string oneLine(StringRef Text) {
  std::string Result;
  for (;;) {
    size_t End = Text.find_first_of("\r\n");
    Result += Text.take_front(End);
    if (End == StringRef::npos)
      return Result;
    Result += ' ';
    Text = Text.drop_front(End).ltrim();
  }
}

} // namespace

void TextReport::line(const Place &Where, StringRef Level, StringRef Message) {
  Out << fmt::format("{}:{}:{}: ", shorten(Where.File, Folder), Where.Line,
                     Where.Column);
  WithColor(Out, Level == "warning"  ? HighlightColor::Warning
                 : Level == "error"  ? HighlightColor::Error
                 : Level == "remark" ? HighlightColor::Remark
                                     : HighlightColor::Note)
      << Level << ": ";
  Out << oneLine(Message) << '\n';
}

void TextReport::finding(const Finding &Found) {
  const FindingKind &Info = Found.Kind;
  line(Found.Where, nameOf(Info.Level),
       fmt::format("{} [{}]", Found.Message, Info.Id));
  for (const Note &Detail : Found.Notes)
    line(Detail.Where, "note", Detail.Message);
  line(Found.Where, "note", Info.Remedy);
}

void TextReport::explain(const Site &Found) {
  line(Found.Score, "remark",
       fmt::format("{} attention in '{}{}{}'", Found.Form, Found.Owner,
                   Found.Owner.empty() ? "" : "::", Found.Function));
  for (const Note &Step : Found.Trace)
    line(Step.Where, "note", Step.Message);
}

void TextReport::pending(const std::string &Path, const FileEdit &File) {
  StringRef Before =
      StringRef(File.Original).take_front(File.Edits.front().Offset);
  Place Where{Path, unsigned(Before.count('\n') + 1),
              unsigned(Before.size() - Before.rfind('\n'))};
  line(Where, "warning",
       counted(File.Edits.size(), "edit") +
           " pending; run with -i in place of --check");
}

void TextReport::totals(const Plan &Result, bool Reverting, bool Applied) {
  if (Result.Sites.empty() && Result.Findings.empty() && Result.Files.empty())
    return;
  auto Count = [&](SiteStatus Status) {
    return count_if(Result.Sites,
                    [&](const Site &Found) { return Found.Status == Status; });
  };
  Out << "attnquant: ";
  if (!Reverting)
    Out << fmt::format("{}: {} {}, {} already, {} skipped; ",
                       counted(Result.Sites.size(), "site"),
                       Count(SiteStatus::Rewritten),
                       Applied ? "rewritten" : "to rewrite",
                       Count(SiteStatus::Already), Count(SiteStatus::Skipped));
  Out << fmt::format("{}; {} {}\n", counted(Result.Findings.size(), "finding"),
                     counted(Result.Files.size(), "file"),
                     Reverting ? (Applied ? "reverted" : "to revert")
                               : (Applied ? "changed" : "to change"));
}

} // namespace attnquant::driver
