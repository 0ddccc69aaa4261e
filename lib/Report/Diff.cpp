#include "Report/Diff.h"

#include "Report/Apply.h"

#include <fmt/format.h>

using namespace llvm;

namespace attnquant::driver {
namespace {

constexpr size_t Context = 3;

/// Each line keeps its ending.
std::vector<StringRef> splitLines(StringRef Text) {
  std::vector<StringRef> Lines;
  while (!Text.empty()) {
    Lines.push_back(
        Text.take_front(std::min(Text.find('\n'), Text.size()) + 1));
    Text = Text.drop_front(Lines.back().size());
  }
  return Lines;
}

/// Replaces the old lines from First up to End.
struct Change {
  size_t First, End;
  std::vector<std::string> Lines;
};

std::vector<Change> changedLines(const FileEdit &File,
                                 ArrayRef<StringRef> Old) {
  StringRef Text = File.Original;
  auto StartOf = [&](size_t Line) -> size_t {
    return Line < Old.size() ? Old[Line].data() - Text.data() : Text.size();
  };
  // The end of the file counts as its last line.
  auto LineOf = [&](size_t Offset) -> size_t {
    auto After = partition_point(Old, [&](StringRef Line) {
      return Line.data() <= Text.data() + Offset;
    });
    return Old.empty() ? 0 : After - Old.begin() - 1;
  };

  std::vector<Change> Changes;
  for (ArrayRef<Edit> Rest = File.Edits; !Rest.empty();) {
    size_t First = LineOf(Rest.front().Offset), Last = First, Count = 0;
    for (; Count < Rest.size() && LineOf(Rest[Count].Offset) <= Last; ++Count)
      Last = LineOf(Rest[Count].Offset + Rest[Count].Length);
    size_t End = std::min(Last + 1, Old.size());
    std::string New = applyEdits(Text.slice(StartOf(First), StartOf(End)),
                                 Rest.take_front(Count), StartOf(First));
    Rest = Rest.drop_front(Count);

    std::vector<StringRef> All = splitLines(New);
    ArrayRef<StringRef> Lines = All;
    for (; First < End && !Lines.empty() && Lines.back() == Old[End - 1]; --End)
      Lines = Lines.drop_back();
    for (; First < End && !Lines.empty() && Lines.front() == Old[First];
         ++First)
      Lines = Lines.drop_front();
    if (First == End && Lines.empty())
      continue;
    if (Changes.empty() || Changes.back().End != First)
      Changes.push_back({First, End, {}});
    Changes.back().End = End;
    for (StringRef Line : Lines)
      Changes.back().Lines.push_back(Line.str());
  }
  return Changes;
}

/// As git writes a name: quoted like a C string where it has to be.
std::string quoteName(StringRef Side, StringRef Name) {
  std::string Escaped;
  for (unsigned char Byte : Name)
    if (Byte < ' ' || Byte == '"' || Byte == '\\')
      Escaped += fmt::format("\\{:03o}", Byte);
    else
      Escaped += Byte;
  return Escaped == Name ? Side.str() + Escaped
                         : '"' + Side.str() + Escaped + '"';
}

} // namespace

std::string unifiedDiff(StringRef Name, const FileEdit &File) {
  std::vector<StringRef> Old = splitLines(File.Original);
  std::vector<Change> Changes = changedLines(File, Old);
  if (Changes.empty())
    return "";
  std::string Result = fmt::format(
      "diff --git {0} {1}\n--- {0}{2}\n+++ {1}{2}\n", quoteName("a/", Name),
      quoteName("b/", Name), Name.contains(' ') ? "\t" : "");

  ptrdiff_t Shift = 0;
  for (size_t Next = 0; Next < Changes.size();) {
    size_t Start = Changes[Next].First - std::min(Changes[Next].First, Context);
    size_t At = Start, NewCount = 0;
    std::string Body;
    auto Emit = [&](char Sign, StringRef Line) {
      Body += Sign + Line.str();
      if (!Line.ends_with("\n"))
        Body += "\n\\ No newline at end of file\n";
      NewCount += Sign != '-';
    };
    auto EmitUpTo = [&](char Sign, size_t End) {
      for (; At < std::min(End, Old.size()); ++At)
        Emit(Sign, Old[At]);
    };
    do {
      EmitUpTo(' ', Changes[Next].First);
      EmitUpTo('-', Changes[Next].End);
      for (const std::string &Line : Changes[Next].Lines)
        Emit('+', Line);
      ++Next;
    } while (Next < Changes.size() && Changes[Next].First <= At + 2 * Context);
    EmitUpTo(' ', At + Context);

    size_t OldCount = At - Start;
    Result +=
        fmt::format("@@ -{},{} +{},{} @@\n{}", Start + (OldCount > 0), OldCount,
                    Start + Shift + (NewCount > 0), NewCount, Body);
    Shift += ptrdiff_t(NewCount) - ptrdiff_t(OldCount);
  }
  return Result;
}

} // namespace attnquant::driver
