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

/// Where the include guard ends that Lines start with; 0 if there is none.
unsigned findGuardEnd(ArrayRef<Line> Lines) {
  if (Lines.size() < 2 || Lines[0].conditionalChange() != 1 ||
      Lines[1].directive() != "define" ||
      llvm::none_of(Lines[0].Tokens, [&](const Token *T) {
        return T->Text == Lines[1].word(2);
      }))
    return 0;
  int Depth = 0;
  for (const Line &L : Lines)
    if ((Depth += L.conditionalChange()) == 0)
      return L.Next;
  return 0;
}

/// The first Opening lines are `#pragma once` and an include guard.
IncludeSurvey survey(const SourceFile &File, ArrayRef<Line> Lines,
                     size_t Opening) {
  IncludeSurvey Survey;
  Survey.InsertAt = Opening ? Lines[Opening - 1].Next : File.lineStart(0);
  int Conditionals = 0;
  bool HasIncluded = false, HasCode = false;
  for (const Line &L : Lines.drop_front(Opening)) {
    Conditionals += L.conditionalChange();
    HasCode |= L.word(0) != "#";
    HasIncluded |= L.directive() == "include";
    if (Conditionals < 0)
      break;
    if (Conditionals != 0)
      continue;
    // After the file's own includes, which may configure LibTorch's.
    if (std::exchange(HasIncluded, false) && !HasCode)
      Survey.InsertAt = L.Next;
    const Token &First = *L.Tokens.front();
    if (Survey.Own.empty())
      Survey.Own = matchTokens(File, First, IncludeLine);
    if (!matchTokens(File, First, "#include <attnquant/attnquant.h>").empty() ||
        llvm::any_of(L.Tokens,
                     [](const Token *T) { return isQuantizerType(*T); }))
      Survey.ProvidedAt = std::min(Survey.ProvidedAt, First.Bytes.Begin);
  }
  return Survey;
}

} // namespace

Includes::Includes(const SourceFile &File) {
  std::vector<Line> Lines = splitLines(File);
  size_t Once = !Lines.empty() && Lines[0].directive() == "pragma" &&
                Lines[0].word(2) == "once";
  AfterGuard = survey(File, Lines, Once);
  // `#ifndef N / #define N 4 / #endif` looks like one, but ends before a class.
  GuardEnd = findGuardEnd(ArrayRef(Lines).drop_front(Once));
  if (GuardEnd)
    InGuard = survey(File, Lines, Once + 2);
}

} // namespace attnquant
