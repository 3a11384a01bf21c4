// Builds the nodes of flang's parse tree that notes and stand-ins are made of.

#pragma once

#include "flang/Parser/parse-tree.h"

#include <deque>

namespace fxla::respelling {

using namespace Fortran;
using namespace Fortran::parser;
using llvm::omp::Clause;
using llvm::omp::Directive;
using Clauses = std::list<OmpClause>;

template <typename Node> ExecutionPartConstruct executable(Node node) {
  return ExecutionPartConstruct(ExecutableConstruct(common::Indirection<Node>(std::move(node))));
}

inline Expr falseLiteral(CharBlock at) {
  Expr literal(LiteralConstant(LogicalLiteralConstant(false, std::optional<KindParam>())));
  literal.source = at;
  return literal;
}

inline Expr expression(Designator designator) {
  CharBlock source = designator.source;
  Expr expr(std::move(designator));
  expr.source = source;
  return expr;
}

// flang reads the function's name from the source of a `%loc`, which must lie in a scope. Parsing is over, so the `$omp`
// of the directive at `place` can hold that text.
inline CharBlock spellPercentLoc(CharBlock place) {
  constexpr llvm::StringLiteral text = "%loc";
  char *sentinel = const_cast<char *>(place.begin());
  while (*sentinel != '$' && *sentinel != text.front())
    --sentinel;
  llvm::copy(text, sentinel);
  return CharBlock(sentinel, text.size());
}

inline Name newName(std::string text) {
  // Names refer to their text until the compile ends.
  static std::deque<std::string> texts;
  return Name{CharBlock(texts.emplace_back(std::move(text)))};
}

inline Designator designator(const Name &name) {
  Designator whole{DataRef(Name(name))};
  whole.source = name.source;
  return whole;
}

// `name(:0, :0)`, which no expression refuses for its assumed size.
inline Designator emptySection(const Name &name, size_t rank) {
  std::list<SectionSubscript> subscripts;
  while (subscripts.size() < rank) {
    Expr zero(LiteralConstant(IntLiteralConstant(newName("0").source, std::optional<KindParam>())));
    zero.source = name.source;
    std::optional<Subscript> last(Subscript(IntExpr(common::Indirection<Expr>(std::move(zero)))));
    subscripts.emplace_back(SubscriptTriplet(std::optional<Subscript>(), std::move(last), std::optional<Subscript>()));
  }
  Designator section{DataRef(common::Indirection<ArrayElement>(ArrayElement(DataRef(Name(name)), std::move(subscripts))))};
  section.source = name.source;
  return section;
}

// An `associate` construct refuses some variables, such as one of assumed rank or type. `%loc` refuses only a named
// constant.
inline Expr address(Designator designator, CharBlock percentLoc) {
  Variable variable{common::Indirection<Designator>(std::move(designator))};
  Expr address{Expr::PercentLoc(common::Indirection<Variable>(std::move(variable)))};
  address.source = percentLoc;
  return address;
}

inline ExecutionPartConstruct note(const std::string &words, Expr item, CharBlock at) {
  std::list<Association> associations;
  associations.emplace_back(newName("fxla." + words), Selector(std::move(item)));
  Statement<AssociateStmt> begin(std::nullopt, AssociateStmt(std::optional<Name>(), std::move(associations)));
  Statement<EndAssociateStmt> end(std::nullopt, EndAssociateStmt(std::optional<Name>()));
  begin.source = end.source = at;
  return executable(AssociateConstruct(std::move(begin), Block(), std::move(end)));
}

inline DeclarationConstruct emptyType(const std::string &name, CharBlock at) {
  Statement<DerivedTypeStmt> begin(std::nullopt,
                                   DerivedTypeStmt(std::list<TypeAttrSpec>(), newName(name), std::list<Name>()));
  Statement<EndTypeStmt> end(std::nullopt, EndTypeStmt(std::optional<Name>()));
  begin.source = end.source = at;
  DerivedTypeDef type(std::move(begin), std::list<Statement<TypeParamDefStmt>>(),
                      std::list<Statement<PrivateOrSequence>>(), std::list<Statement<ComponentDefStmt>>(),
                      std::optional<TypeBoundProcedurePart>(), std::move(end));
  return DeclarationConstruct(SpecificationConstruct(common::Indirection(std::move(type))));
}

template <typename Part> Part directive(Directive id, Clauses clauses, CharBlock at) {
  OmpDirectiveName name(id);
  OmpClauseList list(std::move(clauses));
  name.source = list.source = at;
  Part part(OmpDirectiveSpecification(std::move(name), std::optional<OmpArgumentList>(),
                                      std::optional(std::move(list)), OmpDirectiveSpecification::Flags()));
  part.source = at;
  return part;
}

inline ExecutionPartConstruct blockConstruct(Directive id, Clauses clauses, Block body, CharBlock at) {
  // flang finds a construct's scope by the place of its first clause.
  for (OmpClause &clause : clauses)
    if (!at.Contains(clause.source))
      clause.source = at;
  OmpBlockConstruct construct(directive<OmpBeginDirective>(id, std::move(clauses), at), std::move(body),
                              std::optional(directive<OmpEndDirective>(id, {}, at)));
  construct.source = at;
  return executable(OpenMPConstruct(std::move(construct)));
}

inline ExecutionPartConstruct loopConstruct(Directive id, Clauses clauses, Block body, CharBlock at) {
  OpenMPLoopConstruct construct(directive<OmpBeginLoopDirective>(id, std::move(clauses), at));
  std::get<Block>(construct.t) = std::move(body);
  construct.source = at;
  return executable(OpenMPConstruct(std::move(construct)));
}

} // namespace fxla::respelling
