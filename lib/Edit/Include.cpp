#include "Edit/Include.h"

#include "Edit/Spelling.h"

#include "llvm/ADT/STLExtras.h"

using llvm::ArrayRef;
using llvm::StringRef;

namespace attnquant {
namespace {

/// A directive, or one line of code. Comments are left out.
struct Line {
  std::vector<const Token *> Tokens;
  /// The start of the line after it and any comment that begins on it.
  unsigned Next = 0;

  StringRef word(size_t Index) const {
    return Index < Tokens.size() ? Tokens[Index]->Text : "";
  }
  StringRef directive() const { return word(0) == "#" ? word(1) : ""; }
  int conditionalChange() const {
    return directive().starts_with("if") - (directive() == "endif");
  }
};

std::vector<Line> splitLines(const SourceFile &File) {
  std::vector<Line> Lines;
  bool IsOpen = false;
  for (const Token &T : File.tokens()) {
    IsOpen &= !T.StartsLine;
    if (T.Kind != Token::Comment && !std::exchange(IsOpen, true))
      Lines.emplace_back();
    if (T.Kind != Token::Comment)
      Lines.back().Tokens.push_back(&T);
    if (IsOpen)
      Lines.back().Next = File.nextLineStart(T.Bytes.End);
  }
  return Lines;
}

/// How many lines open the file: `#pragma once`, then an include guard.
size_t countGuardLines(ArrayRef<Line> Lines, unsigned Limit) {
  size_t Count = !Lines.empty() && Lines[0].directive() == "pragma" &&
                 Lines[0].word(2) == "once";
  if (Lines.size() < Count + 2 || Lines[Count].conditionalChange() != 1 ||
      Lines[Count + 1].directive() != "define" ||
      llvm::none_of(Lines[Count].Tokens, [&](const Token *T) {
        return T->Text == Lines[Count + 1].word(2);
      }))
    return Count;
  // `#ifndef N / #define N 4 / #endif` closes before the class.
  int Depth = 0;
  for (const Line &L : Lines.drop_front(Count))
    if ((Depth += L.conditionalChange()) == 0)
      return L.Next > Limit ? Count + 2 : Count;
  return Count;
}

} // namespace

IncludeSurvey surveyIncludes(const SourceFile &File, unsigned Limit) {
  std::vector<Line> Lines = splitLines(File);
  size_t Guard = countGuardLines(Lines, Limit);
  IncludeSurvey Survey;
  Survey.InsertAt = Guard ? Lines[Guard - 1].Next : File.lineStart(0);

  int Conditionals = 0;
  bool HasIncluded = false, HasCode = false;
  for (const Line &L : llvm::drop_begin(Lines, Guard)) {
    if (L.Tokens.front()->Bytes.Begin >= Limit)
      break;
    Conditionals += L.conditionalChange();
    HasCode |= L.word(0) != "#";
    HasIncluded |= L.directive() == "include";
    if (Conditionals != 0)
      continue;
    // After the file's own includes, which may configure LibTorch's.
    if (std::exchange(HasIncluded, false) && !HasCode)
      Survey.InsertAt = L.Next;
    if (Range Own = matchTokens(File, *L.Tokens.front(), IncludeLine);
        !Own.empty())
      Survey.Own = Own;
    Survey.IsProvided |= !Survey.Own.empty() ||
                         !matchTokens(File, *L.Tokens.front(),
                                      "#include <attnquant/attnquant.h>")
                              .empty() ||
                         llvm::any_of(L.Tokens, [](const Token *T) {
                           return isQuantizerType(*T);
                         });
  }
  return Survey;
}

} // namespace attnquant
