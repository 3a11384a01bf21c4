#include "directives.h"

#include "flang/Parser/characters.h"
#include "flang/Parser/openmp-utils.h"
#include "flang/Parser/parse-tree-visitor.h"
#include "flang/Parser/tools.h"
#include "flang/Semantics/tools.h"

#include <deque>

namespace fxla {
namespace {

using namespace Fortran;
using namespace Fortran::parser;
using llvm::omp::Clause;
using llvm::omp::Directive;
using Clauses = std::list<OmpClause>;
using Category = OmpVariableCategory::Value;

constexpr unsigned latestVersion = 60;
// Later versions spell `target data` and its likes with underscores.
constexpr unsigned namingVersion = 52;

template <typename Node> ExecutionPartConstruct executable(Node node) {
  return ExecutionPartConstruct(ExecutableConstruct(common::Indirection<Node>(std::move(node))));
}

Expr falseLiteral(CharBlock at) {
  Expr literal(LiteralConstant(LogicalLiteralConstant(false, std::optional<KindParam>())));
  literal.source = at;
  return literal;
}

Expr expression(Designator designator) {
  CharBlock source = designator.source;
  Expr expr(std::move(designator));
  expr.source = source;
  return expr;
}

// flang reads the function's name from the source of a `%loc`, which must lie in a scope. Parsing is over, so the `$omp`
// of the directive at `place` can hold that text.
CharBlock spellPercentLoc(CharBlock place) {
  constexpr llvm::StringLiteral text = "%loc";
  char *sentinel = const_cast<char *>(place.begin());
  while (*sentinel != '$' && *sentinel != text.front())
    --sentinel;
  llvm::copy(text, sentinel);
  return CharBlock(sentinel, text.size());
}

Name newName(std::string text) {
  // Names refer to their text until the compile ends.
  static std::deque<std::string> texts;
  return Name{CharBlock(texts.emplace_back(std::move(text)))};
}

Designator designator(const Name &name) {
  Designator whole{DataRef(Name(name))};
  whole.source = name.source;
  return whole;
}

// `name(:0, :0)`, which no expression refuses for its assumed size.
Designator emptySection(const Name &name, size_t rank) {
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
Expr address(Designator designator, CharBlock percentLoc) {
  Variable variable{common::Indirection<Designator>(std::move(designator))};
  Expr address{Expr::PercentLoc(common::Indirection<Variable>(std::move(variable)))};
  address.source = percentLoc;
  return address;
}

ExecutionPartConstruct note(const std::string &words, Expr item, CharBlock at) {
  std::list<Association> associations;
  associations.emplace_back(newName("fxla." + words), Selector(std::move(item)));
  Statement<AssociateStmt> begin(std::nullopt, AssociateStmt(std::optional<Name>(), std::move(associations)));
  Statement<EndAssociateStmt> end(std::nullopt, EndAssociateStmt(std::optional<Name>()));
  begin.source = end.source = at;
  return executable(AssociateConstruct(std::move(begin), Block(), std::move(end)));
}

DeclarationConstruct emptyType(const std::string &name, CharBlock at) {
  Statement<DerivedTypeStmt> begin(std::nullopt,
                                   DerivedTypeStmt(std::list<TypeAttrSpec>(), newName(name), std::list<Name>()));
  Statement<EndTypeStmt> end(std::nullopt, EndTypeStmt(std::optional<Name>()));
  begin.source = end.source = at;
  DerivedTypeDef type(std::move(begin), std::list<Statement<TypeParamDefStmt>>(),
                      std::list<Statement<PrivateOrSequence>>(), std::list<Statement<ComponentDefStmt>>(),
                      std::optional<TypeBoundProcedurePart>(), std::move(end));
  return DeclarationConstruct(SpecificationConstruct(common::Indirection(std::move(type))));
}

// Collects the variables and common blocks that `declare target` directives name.
void addDeclared(const OpenMPDeclareTargetConstruct *declared, std::set<std::string> &names) {
  auto add = [&](const OmpObject *object) {
    if (const Name *name = object ? Unwrap<Name>(*object) : nullptr)
      names.insert(name->ToString());
  };
  if (!declared)
    return;
  for (const OmpArgument &argument : declared->v.Arguments().v)
    add(Unwrap<OmpObject>(argument));
  for (const OmpClause &clause : declared->v.Clauses().v)
    if (const OmpObjectList *list = omp::GetOmpObjectList(clause))
      for (const OmpObject &object : list->v)
        add(&object);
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

ExecutionPartConstruct blockConstruct(Directive id, Clauses clauses, Block body, CharBlock at) {
  // flang finds a construct's scope by the place of its first clause.
  for (OmpClause &clause : clauses)
    if (!at.Contains(clause.source))
      clause.source = at;
  OmpBlockConstruct construct(directive<OmpBeginDirective>(id, std::move(clauses), at), std::move(body),
                              std::optional(directive<OmpEndDirective>(id, {}, at)));
  construct.source = at;
  return executable(OpenMPConstruct(std::move(construct)));
}

ExecutionPartConstruct loopConstruct(Directive id, Clauses clauses, Block body, CharBlock at) {
  OpenMPLoopConstruct construct(directive<OmpBeginLoopDirective>(id, std::move(clauses), at));
  std::get<Block>(construct.t) = std::move(body);
  construct.source = at;
  return executable(OpenMPConstruct(std::move(construct)));
}

std::string word(llvm::StringRef name) {
  std::string text = ToLowerCaseLetters(name.str());
  std::replace(text.begin(), text.end(), ' ', '.');
  return text;
}

struct ModifierWord {
  std::string operator()(const OmpMapper &mapper) const { return "mapper." + mapper.v.ToString(); }
  std::string operator()(const OmpIterator &) const { return "iterator"; }
  template <typename Modifier> std::string operator()(const Modifier &modifier) const {
    return word(Modifier::EnumToString(modifier.v));
  }
};

template <typename Modifiers> std::string modifierWords(const std::optional<Modifiers> &modifiers) {
  std::string words;
  if (modifiers)
    for (const auto &modifier : *modifiers)
      words += "." + std::visit(ModifierWord(), modifier.u);
  return words;
}

// What a procedure and its hosts declare, as far as it matters before names are resolved.
struct Declarations {
  std::map<std::string, std::vector<Name>> commonBlocks;
  // The common blocks that the procedure itself has named so far.
  std::set<std::string> ownBlocks;
  // Likewise its variables.
  std::set<std::string> ownVariables;
  std::set<std::string> dummies;
  std::map<std::string, size_t> assumedSizeRanks;
};

// Takes one directive apart, and builds the statements that replace it.
class Respelling {
public:
  Respelling(OmpDirectiveSpecification &begin, Directive enclosing, const Declarations &declared, Respelt &results)
      : id(begin.DirId()), enclosing(enclosing), declared(declared), results(results),
        source(begin.DirName().source.begin(), begin.source.end()), notePlace(nextPlace()) {}

  // Whether fxla takes over this directive. flang is left to refuse one that is malformed.
  bool applies(const OmpDirectiveSpecification &begin) const {
    auto isDependence = [](const OmpClause &clause) { return clause.Id() == Clause::OMPC_depend; };
    if (id == Directive::OMPD_taskwait)
      return llvm::any_of(begin.Clauses().v, isDependence);
    bool isOurs = isData() || has(Directive::OMPD_target) || has(Directive::OMPD_teams) ||
                  has(Directive::OMPD_distribute) || has(Directive::OMPD_loop) ||
                  (id == Directive::OMPD_workdistribute && isIn(Directive::OMPD_teams));
    return isOurs && llvm::all_of(begin.Clauses().v, [&](const OmpClause &clause) {
      auto allows = [&](Directive part) {
        return llvm::omp::isAllowedClauseForDirective(part, clause.Id(), latestVersion);
      };
      return allows(id) || llvm::any_of(llvm::omp::getLeafConstructs(id), allows);
    });
  }

  void takeClauses(OmpDirectiveSpecification &part) {
    if (auto &list = std::get<std::optional<OmpClauseList>>(part.t))
      clauses.splice(clauses.end(), list->v);
  }

  Block build(Block body) {
    if (id == Directive::OMPD_taskwait)
      return waitForDependences();
    if (isData())
      return data(std::move(body));
    return has(Directive::OMPD_target) ? target(std::move(body)) : threads(std::move(body));
  }

private:
  Directive id, enclosing;
  const Declarations &declared;
  Respelt &results;
  Clauses clauses;
  // What is left of the directive's text.
  CharBlock source;
  CharBlock notePlace;
  Block notes;
  std::set<std::string> named;

  // flang tells scopes apart by their text, so each construct that is built gets a letter of the directive's own.
  CharBlock nextPlace() {
    CharBlock place(source.begin(), 1);
    source = CharBlock(source.begin() + 1, source.end());
    return place;
  }

  bool has(Directive leaf) const { return llvm::is_contained(llvm::omp::getLeafConstructsOrSelf(id), leaf); }
  bool isIn(Directive leaf) const {
    return enclosing != Directive::OMPD_unknown && llvm::omp::getLeafConstructsOrSelf(enclosing).back() == leaf;
  }
  bool isData() const {
    return llvm::is_contained({Directive::OMPD_target_data, Directive::OMPD_target_enter_data,
                               Directive::OMPD_target_exit_data, Directive::OMPD_target_update},
                              id);
  }

  Clauses take(std::initializer_list<Clause> kinds) {
    Clauses taken;
    for (auto next = clauses.begin(); next != clauses.end();)
      if (auto clause = next++; llvm::is_contained(kinds, clause->Id()))
        taken.splice(taken.end(), clauses, clause);
    return taken;
  }

  void addNote(const std::string &words, Expr item) { notes.push_back(note(words, std::move(item), notePlace)); }
  void addNote(const std::string &words) { addNote(words, falseLiteral(notePlace)); }
  void addNote(const std::string &words, ScalarIntExpr &number) { addNote(words, std::move(number.thing.thing.value())); }

  // The notes so far, closed by the one that names their directive.
  Block endNotes(const std::string &name) {
    addNote("directive." + name);
    return std::exchange(notes, Block());
  }

  // A clause that stays on its construct is left whole, and the sections in it get no note.
  void noteItems(const std::string &words, const OmpClause &clause, bool staysOnConstruct) {
    auto add = [&](const Name &name) {
      named.insert(name.ToString());
      bool isMotion = llvm::is_contained({Clause::OMPC_map, Clause::OMPC_to, Clause::OMPC_from}, clause.Id());
      if (isMotion && !declared.dummies.count(name.ToString()))
        return addNote(words, expression(designator(name)));
      auto rank = declared.assumedSizeRanks.find(name.ToString());
      CharBlock percentLoc = spellPercentLoc(notePlace);
      Expr item = address(rank == declared.assumedSizeRanks.end() ? designator(name) : emptySection(name, rank->second),
                          percentLoc);
      notes.push_back(note(words, std::move(item), CharBlock(percentLoc.begin(), notePlace.end())));
    };
    for (OmpObject &object : const_cast<OmpObjectList *>(omp::GetOmpObjectList(clause))->v) {
      if (auto *designator = std::get_if<Designator>(&object.u)) {
        auto *reference = std::get_if<DataRef>(&designator->u);
        if (auto *name = reference ? std::get_if<Name>(&reference->u) : nullptr) {
          add(*name);
        } else if (!staysOnConstruct) {
          named.insert(GetFirstName(*designator).ToString());
          addNote(words, expression(std::move(*designator)));
        }
      } else if (auto *block = std::get_if<Name>(&object.u); block && declared.commonBlocks.count(block->ToString())) {
        llvm::for_each(declared.commonBlocks.at(block->ToString()), add);
      } else {
        addNote("undeclared_common_block");
      }
    }
  }

  // Notes the clauses that say where a directive runs and what it maps. Returns what waits for its dependences.
  Block noteDeviceClauses() {
    for (OmpClause &clause : take({Clause::OMPC_map, Clause::OMPC_to, Clause::OMPC_from, Clause::OMPC_is_device_ptr,
                                   Clause::OMPC_has_device_addr, Clause::OMPC_use_device_ptr,
                                   Clause::OMPC_use_device_addr, Clause::OMPC_in_reduction})) {
      std::string words = word(llvm::omp::getOpenMPClauseName(clause.Id()));
      if (auto *map = std::get_if<OmpClause::Map>(&clause.u))
        words += modifierWords(std::get<0>(map->v.t));
      else if (auto *to = std::get_if<OmpClause::To>(&clause.u))
        words += modifierWords(std::get<0>(to->v.t));
      else if (auto *from = std::get_if<OmpClause::From>(&clause.u))
        words += modifierWords(std::get<0>(from->v.t));
      noteItems(words, clause, /*staysOnConstruct=*/false);
    }
    for (OmpClause &clause : take({Clause::OMPC_device})) {
      auto &[modifiers, number] = std::get<OmpClause::Device>(clause.u).v.t;
      addNote("device" + modifierWords(modifiers), number);
    }
    for (OmpClause &clause : take({Clause::OMPC_if})) {
      auto &[modifiers, condition] = std::get<OmpClause::If>(clause.u).v.t;
      Directive part = modifiers ? std::get<0>(modifiers->front().u).v : Directive::OMPD_unknown;
      if (modifiers && part != id && part != Directive::OMPD_target)
        clauses.push_back(std::move(clause));
      else
        addNote(!modifiers && has(Directive::OMPD_parallel) ? "if.parallel" : "if",
                std::move(condition.thing.thing.value()));
    }
    return waitForDependences();
  }

  // Directives run undeferred, even with `nowait`. So no later task has to wait for them, and they only have to wait
  // for earlier ones, as an empty undeferred task does.
  Block waitForDependences() {
    take({Clause::OMPC_nowait});
    Block wait;
    if (Clauses dependences = take({Clause::OMPC_depend}); !dependences.empty()) {
      CharBlock place = nextPlace();
      ScalarLogicalExpr never(Logical(common::Indirection<Expr>(falseLiteral(place))));
      dependences.emplace_back(
          OmpClause::If(OmpIfClause(std::optional<std::list<OmpIfClause::Modifier>>(), std::move(never))));
      wait.push_back(blockConstruct(Directive::OMPD_task, std::move(dependences), Block(), place));
    }
    return wait;
  }

  void noteThreadCounts() {
    for (OmpClause &clause : take({Clause::OMPC_num_teams}))
      addNote("num_teams", std::get<1>(std::get<OmpClause::NumTeams>(clause.u).v.t).front());
    for (OmpClause &clause : take({Clause::OMPC_thread_limit}))
      addNote("thread_limit", std::get<1>(std::get<OmpClause::ThreadLimit>(clause.u).v.t).front());
  }

  void noteTheRest() {
    for (const OmpClause &clause : std::exchange(clauses, Clauses()))
      addNote(word(llvm::omp::getOpenMPClauseName(clause.Id())));
  }

  Block data(Block body) {
    Block statements = noteDeviceClauses();
    noteTheRest();
    statements.splice(statements.end(), endNotes(word(llvm::omp::getOpenMPDirectiveName(id, namingVersion))));
    if (id == Directive::OMPD_target_data)
      statements.push_back(blockConstruct(Directive::OMPD_taskgroup, {}, std::move(body), source));
    return statements;
  }

  Block target(Block body) {
    Block statements = noteDeviceClauses();
    Target found;
    for (OmpClause &clause : take({Clause::OMPC_defaultmap})) {
      auto &[behaviour, categories] = std::get<OmpClause::Defaultmap>(clause.u).v.t;
      addNote("defaultmap." + word(OmpDefaultmapClause::EnumToString(behaviour)) + modifierWords(categories));
      if (behaviour == OmpDefaultmapClause::ImplicitBehavior::Firstprivate)
        found.firstprivateCategories.insert(categories ? std::get<0>(categories->front().u).v : Category::All);
    }
    take({Clause::OMPC_allocate, Clause::OMPC_uses_allocators});
    bool isAlone = id == Directive::OMPD_target;
    for (const OmpClause &clause : clauses) {
      if (llvm::is_contained({Clause::OMPC_private, Clause::OMPC_firstprivate}, clause.Id()))
        noteItems("private", clause, /*staysOnConstruct=*/true);
      else if (llvm::is_contained({Clause::OMPC_reduction, Clause::OMPC_lastprivate, Clause::OMPC_linear}, clause.Id()))
        noteItems("result", clause, /*staysOnConstruct=*/true);
    }
    Clauses own = isAlone                               ? take({Clause::OMPC_private, Clause::OMPC_firstprivate})
                  : id == Directive::OMPD_target_simd ? take({Clause::OMPC_firstprivate})
                                                        : Clauses();
    if (!has(Directive::OMPD_teams))
      noteThreadCounts();
    if (isAlone)
      noteTheRest();
    statements.splice(statements.end(), endNotes("target"));

    found.directive = isAlone ? source : nextPlace();
    found.named = named;
    if (!isAlone) {
      notePlace = nextPlace();
      body = threads(std::move(body));
    }
    statements.push_back(blockConstruct(Directive::OMPD_parallel, std::move(own), std::move(body), found.directive));
    results.targets.push_back(std::move(found));
    return statements;
  }

  // Everything but `target`. Teams are threads: `teams` becomes `parallel`, and `distribute` becomes `parallel do`.
  Block threads(Block body) {
    using Binding = OmpBindClause::Binding;
    std::optional<Binding> binding;
    for (OmpClause &clause : take({Clause::OMPC_bind}))
      binding = std::get<OmpClause::Bind>(clause.u).v.v;
    noteThreadCounts();
    // `simd` may hold no other construct.
    bool isSimd = id == Directive::OMPD_target_simd || (id == Directive::OMPD_loop && isIn(Directive::OMPD_simd));
    keepHostClauses(isSimd);

    std::string name;
    for (Directive leaf : llvm::omp::getLeafConstructsOrSelf(id))
      if (leaf != Directive::OMPD_target && leaf != Directive::OMPD_workdistribute)
        name += word(llvm::omp::getOpenMPDirectiveName(leaf, namingVersion)) + ".";
    Directive host = isSimd ? Directive::OMPD_simd : Directive::OMPD_parallel_do;
    if (has(Directive::OMPD_loop) && !has(Directive::OMPD_parallel) && !isSimd) {
      bool isOrphan = enclosing == Directive::OMPD_unknown;
      if (has(Directive::OMPD_teams))
        name += "distribute.";
      else if (has(Directive::OMPD_target) || isIn(Directive::OMPD_target))
        name += "teams.distribute.";
      else if (binding == Binding::Thread)
        name += "serial.";
      else if (isIn(Directive::OMPD_teams) || (isOrphan && binding == Binding::Teams))
        name += "distribute.";
      else if (isIn(Directive::OMPD_parallel) || (isOrphan && binding == Binding::Parallel))
        host = Directive::OMPD_do;
      else if (!isOrphan && llvm::omp::getDirectiveAssociation(enclosing) == llvm::omp::Association::LoopNest)
        name += "parallel.";
      else
        name += "serial.";
    }

    Block statements;
    if (id == Directive::OMPD_workdistribute)
      return region(std::move(body));
    statements = endNotes(name.substr(0, name.size() - 1));
    if (llvm::omp::getDirectiveAssociation(id) == llvm::omp::Association::LoopNest) {
      statements.push_back(loopConstruct(host, std::move(clauses), std::move(body), source));
      return statements;
    }
    CharBlock place = source;
    if (has(Directive::OMPD_workdistribute)) {
      place = nextPlace();
      notePlace = nextPlace();
      body = region(std::move(body));
    }
    statements.push_back(blockConstruct(Directive::OMPD_parallel, std::move(clauses), std::move(body), place));
    return statements;
  }

  Block region(Block body) {
    Block statements = endNotes("workdistribute");
    statements.push_back(blockConstruct(Directive::OMPD_taskgroup, {}, std::move(body), source));
    auto &construct = std::get<common::Indirection<OpenMPConstruct>>(std::get<ExecutableConstruct>(statements.back().u).u);
    results.regions.push_back(&std::get<Block>(std::get<OmpBlockConstruct>(construct.value().u).t));
    return statements;
  }

  // Leaves the clauses that `parallel do`, or else `simd`, takes. The others are hints.
  void keepHostClauses(bool isSimd) {
    take({Clause::OMPC_allocate, Clause::OMPC_nontemporal, Clause::OMPC_aligned});
    if (!isSimd)
      take({Clause::OMPC_safelen, Clause::OMPC_simdlen});
    // On `distribute`, `linear` can name only the loop's own variable.
    if (has(Directive::OMPD_distribute))
      take({Clause::OMPC_linear});
    bool hasSchedule = llvm::any_of(clauses, [](const OmpClause &clause) { return clause.Id() == Clause::OMPC_schedule; });
    for (OmpClause &clause : take({Clause::OMPC_dist_schedule})) {
      clause.u = OmpClause::Schedule(OmpScheduleClause(std::optional<std::list<OmpScheduleClause::Modifier>>(),
                                                       OmpScheduleClause::Kind::Static,
                                                       std::move(std::get<OmpClause::DistSchedule>(clause.u).v)));
      if (!hasSchedule)
        clauses.push_back(std::move(clause));
    }
    for (OmpClause &clause : take({Clause::OMPC_if})) {
      auto modifiers = std::exchange(std::get<0>(std::get<OmpClause::If>(clause.u).v.t), std::nullopt);
      if (!modifiers || std::get<0>(modifiers->front().u).v != Directive::OMPD_simd)
        clauses.push_back(std::move(clause));
    }
    // A shared scalar that iterations assign keeps its last value anyway.
    clauses.remove_if([](const OmpClause &clause) {
      auto *last = std::get_if<OmpClause::Lastprivate>(&clause.u);
      return last && std::get<0>(last->v.t);
    });
  }
};

struct Visitor {
  Respelt results;
  std::vector<Directive> enclosing{Directive::OMPD_unknown};
  std::vector<Declarations> procedures{{}};
  unsigned version;

  template <typename Node> bool Pre(Node &) { return true; }
  template <typename Node> void Post(Node &) {}
  bool Pre(Expr &) { return false; }

  void Post(CycleStmt &cycle) {
    if (!cycle.v && !loops.empty() && loopDepth == loops.back().depth + 1)
      loops.back().hasCycle = true;
  }

  void Post(Module &module) {
    auto &part = std::get<SpecificationPart>(module.t);
    auto &declarations = std::get<std::list<DeclarationConstruct>>(part.t);
    std::set<std::string> names;
    for (const auto &construct : std::get<std::list<OpenMPDeclarativeConstruct>>(part.t))
      addDeclared(Unwrap<OpenMPDeclareTargetConstruct>(construct), names);
    for (const auto &construct : declarations)
      addDeclared(Unwrap<OpenMPDeclareTargetConstruct>(construct), names);
    for (const std::string &name : names)
      declarations.push_back(emptyType(declaredMark + name, std::get<Statement<ModuleStmt>>(module.t).source));
  }

  bool Pre(ProgramUnit &) { return enterProcedure(); }
  bool Pre(ModuleSubprogram &) { return enterProcedure(); }
  bool Pre(InternalSubprogram &) { return enterProcedure(); }
  bool Pre(InterfaceBody &) { return enterProcedure(); }
  void Post(ProgramUnit &) { procedures.pop_back(); }
  void Post(ModuleSubprogram &) { procedures.pop_back(); }
  void Post(InternalSubprogram &) { procedures.pop_back(); }
  void Post(InterfaceBody &) { procedures.pop_back(); }

  void Post(DummyArg &dummy) {
    if (auto *name = std::get_if<Name>(&dummy.u))
      procedures.back().dummies.insert(name->ToString());
  }

  void Post(FunctionStmt &function) {
    for (const Name &name : std::get<std::list<Name>>(function.t))
      procedures.back().dummies.insert(name.ToString());
  }

  void Post(TypeDeclarationStmt &statement) {
    const ArraySpec *common = nullptr;
    for (const AttrSpec &attribute : std::get<std::list<AttrSpec>>(statement.t))
      common = common ? common : std::get_if<ArraySpec>(&attribute.u);
    for (const EntityDecl &entity : std::get<std::list<EntityDecl>>(statement.t)) {
      const auto &own = std::get<std::optional<ArraySpec>>(entity.t);
      declareShape(std::get<Name>(entity.t), own ? &*own : common);
    }
  }

  void Post(DimensionStmt::Declaration &array) { declareShape(std::get<Name>(array.t), &std::get<ArraySpec>(array.t)); }

  bool Pre(DoConstruct &) { return ++loopDepth; }
  void Post(DoConstruct &) { --loopDepth; }

  // OpenMP 5.2 renamed `to`, and flang would warn a program that named no version.
  void Post(OpenMPDeclareTargetConstruct &construct) {
    auto &list = std::get<std::optional<OmpClauseList>>(construct.v.t);
    if (!list || version < 52)
      return;
    for (OmpClause &clause : list->v)
      if (auto *to = std::get_if<OmpClause::To>(&clause.u))
        clause.u = OmpClause::Enter(OmpEnterClause(std::optional<std::list<OmpEnterClause::Modifier>>(),
                                                   std::move(std::get<OmpObjectList>(to->v.t))));
  }

  // Likewise `master`. flang cannot lower `taskloop simd`, where `simd` only grants a freedom.
  void Post(OmpDirectiveName &name) {
    llvm::SmallVector<Directive> leaves(llvm::omp::getLeafConstructsOrSelf(name.v));
    if (version >= 52)
      std::replace(leaves.begin(), leaves.end(), Directive::OMPD_master, Directive::OMPD_masked);
    if (llvm::is_contained(leaves, Directive::OMPD_taskloop))
      llvm::erase(leaves, Directive::OMPD_simd);
    if (llvm::ArrayRef(leaves) != llvm::omp::getLeafConstructsOrSelf(name.v))
      name.v = llvm::omp::getCompoundConstruct(leaves);
  }

  // `declare simd` only grants a freedom.
  void Post(SpecificationPart &part) {
    auto isHint = [](const auto &node) { return Unwrap<OpenMPDeclareSimdConstruct>(node); };
    std::get<std::list<OpenMPDeclarativeConstruct>>(part.t).remove_if(isHint);
    std::get<std::list<DeclarationConstruct>>(part.t).remove_if(isHint);
  }

  void Post(CommonStmt::Block &block) {
    if (auto &[name, objects] = block.t; name) {
      Declarations &declared = procedures.back();
      if (declared.ownBlocks.insert(name->ToString()).second)
        declared.commonBlocks.erase(name->ToString());
      for (const CommonBlockObject &object : objects)
        declared.commonBlocks[name->ToString()].push_back(std::get<Name>(object.t));
    }
  }

  // OpenMP defines a `-` reduction to add its parts.
  void Post(OmpReductionIdentifier &identifier) {
    using Operator = DefinedOperator::IntrinsicOperator;
    auto *defined = std::get_if<DefinedOperator>(&identifier.u);
    if (auto *intrinsic = defined ? std::get_if<Operator>(&defined->u) : nullptr; intrinsic && *intrinsic == Operator::Subtract)
      *intrinsic = Operator::Add;
  }

  // `order` and `affinity` are hints.
  void Post(OmpClauseList &list) {
    list.v.remove_if([](const OmpClause &clause) {
      return llvm::is_contained({Clause::OMPC_order, Clause::OMPC_affinity}, clause.Id());
    });
  }

  bool Pre(OmpBlockConstruct &construct) { return enter(construct.BeginDir()); }
  bool Pre(OpenMPLoopConstruct &construct) {
    // `HiddenParallelLoops` had it parsed as `teams loop`, which started three letters into `parallel`.
    auto &name = std::get<OmpDirectiveName>(std::get<OmpBeginLoopDirective>(construct.t).t);
    if (name.v == Directive::OMPD_teams_loop && name.source.front() != 't') {
      name.v = Directive::OMPD_parallel_loop;
      name.source = CharBlock(name.source.begin() - 3, name.source.end());
    }
    loops.push_back({loopDepth});
    return enter(construct.BeginDir());
  }
  void Post(OmpBlockConstruct &) { enclosing.pop_back(); }

  void Post(OpenMPLoopConstruct &construct) {
    enclosing.pop_back();
    bool hasCycle = loops.pop_back_val().hasCycle;
    auto &[begin, body, end] = construct.t;
    if (!hasCycle || begin.DirId() != Directive::OMPD_do_simd)
      return;
    // flang refuses `cycle` in `do simd`, and takes it in `do`.
    std::get<OmpDirectiveName>(begin.t).v = Directive::OMPD_do;
    if (end)
      std::get<OmpDirectiveName>(end->t).v = Directive::OMPD_do;
    if (auto &list = std::get<std::optional<OmpClauseList>>(begin.t))
      list->v.remove_if([](const OmpClause &clause) {
        return llvm::is_contained({Clause::OMPC_if, Clause::OMPC_safelen, Clause::OMPC_simdlen, Clause::OMPC_aligned,
                                                Clause::OMPC_nontemporal},
                                               clause.Id());
      });
  }

  void Post(Block &block) {
    for (auto next = block.begin(); next != block.end();) {
      auto statement = next++;
      auto *executable = std::get_if<ExecutableConstruct>(&statement->u);
      auto *construct = executable ? std::get_if<common::Indirection<OpenMPConstruct>>(&executable->u) : nullptr;
      if (auto replacement = construct ? respell(construct->value()) : std::nullopt) {
        block.splice(statement, *replacement);
        block.erase(statement);
      }
    }
  }

private:
  // A loop construct: how many `do` loops are around it, and whether its own has a `cycle` with no name.
  struct Loop {
    unsigned depth;
    bool hasCycle = false;
  };
  llvm::SmallVector<Loop> loops;
  unsigned loopDepth = 0;

  bool enterProcedure() {
    procedures.push_back(procedures.back());
    procedures.back().ownBlocks.clear();
    procedures.back().ownVariables.clear();
    return true;
  }

  // The first declaration of a name in a procedure hides the host's.
  void declareShape(const Name &name, const ArraySpec *shape) {
    Declarations &declared = procedures.back();
    if (declared.ownVariables.insert(name.ToString()).second)
      declared.assumedSizeRanks.erase(name.ToString());
    if (auto *assumed = shape ? std::get_if<AssumedSizeSpec>(&shape->u) : nullptr)
      declared.assumedSizeRanks[name.ToString()] = std::get<0>(assumed->t).size() + 1;
    else if (shape && std::holds_alternative<ImpliedShapeSpec>(shape->u))
      declared.assumedSizeRanks[name.ToString()] = 1;
  }

  bool enter(const OmpDirectiveSpecification &begin) {
    // A `loop` construct binds through these.
    bool isTransparent = begin.DirId() == Directive::OMPD_target_data || begin.DirId() == Directive::OMPD_taskgroup;
    enclosing.push_back(isTransparent ? enclosing.back() : begin.DirId());
    return true;
  }

  // Whether a directive's `simd` part is dropped.
  static bool isWithoutSimd(Directive id) {
    auto leaves = llvm::omp::getLeafConstructs(id);
    return llvm::is_contained(leaves, Directive::OMPD_simd) && id != Directive::OMPD_target_simd &&
           (leaves.front() == Directive::OMPD_target || llvm::is_contained(leaves, Directive::OMPD_distribute));
  }

  // With no lanes, `ordered simd` has nothing to put in order.
  static std::optional<Block> orderLanes(OmpDirectiveSpecification &begin, Block &body) {
    auto &list = std::get<std::optional<OmpClauseList>>(begin.t);
    if (!list || list->v.empty())
      return std::nullopt;
    list->v.remove_if([](const OmpClause &clause) { return clause.Id() == Clause::OMPC_simd; });
    return list->v.empty() ? std::optional(std::move(body)) : std::nullopt;
  }

  std::optional<Block> respell(OpenMPConstruct &construct) {
    if (auto *loop = std::get_if<OpenMPLoopConstruct>(&construct.u)) {
      auto &[begin, body, end] = loop->t;
      return body.empty() ? std::nullopt : respell(begin, body, end ? &*end : nullptr);
    }
    if (auto *block = std::get_if<OmpBlockConstruct>(&construct.u)) {
      auto &[begin, body, end] = block->t;
      if (begin.DirId() == Directive::OMPD_ordered && isWithoutSimd(enclosing.back()))
        return orderLanes(begin, body);
      auto *only = body.size() == 1 ? std::get_if<ExecutableConstruct>(&body.front().u) : nullptr;
      bool isClosed = end || (only && std::holds_alternative<common::Indirection<BlockConstruct>>(only->u));
      return isClosed ? respell(begin, body, end ? &*end : nullptr) : std::nullopt;
    }
    auto *standalone = std::get_if<OpenMPStandaloneConstruct>(&construct.u);
    auto *simple = standalone ? std::get_if<OpenMPSimpleStandaloneConstruct>(&standalone->u) : nullptr;
    Block nothing;
    return simple ? respell(simple->v, nothing, nullptr) : std::nullopt;
  }

  std::optional<Block> respell(OmpDirectiveSpecification &begin, Block &body, OmpDirectiveSpecification *end) {
    Respelling respelling(begin, enclosing.back(), procedures.back(), results);
    if (!respelling.applies(begin))
      return std::nullopt;
    respelling.takeClauses(begin);
    if (end)
      respelling.takeClauses(*end);
    return respelling.build(std::move(body));
  }
};

Category categoryOf(const semantics::Symbol &variable) {
  if (semantics::IsAllocatable(variable))
    return Category::Allocatable;
  if (semantics::IsPointer(variable))
    return Category::Pointer;
  const semantics::DeclTypeSpec *type = variable.GetType();
  bool isNumber = type && type->AsIntrinsic() && type->category() != semantics::DeclTypeSpec::Character;
  return isNumber && variable.Rank() == 0 ? Category::Scalar : Category::Aggregate;
}

} // namespace

HiddenParallelLoops::HiddenParallelLoops(CharBlock cooked) {
  llvm::StringRef rest(cooked.begin(), cooked.size());
  while (!rest.empty()) {
    llvm::StringRef line;
    std::tie(line, rest) = rest.split('\n');
    if (line = line.ltrim(); !line.consume_front("!$omp"))
      continue;
    line = line.ltrim();
    line.consume_front("end");
    line = line.ltrim();
    if (llvm::StringRef after = line; after.consume_front("parallel") && after.ltrim().starts_with("loop"))
      places.push_back(const_cast<char *>(line.data()));
  }
  for (char *place : places)
    llvm::copy(llvm::StringRef("   teams"), place);
}

HiddenParallelLoops::~HiddenParallelLoops() {
  for (char *place : places)
    llvm::copy(llvm::StringRef("parallel"), place);
}

Respelt respellDirectives(Program &program, unsigned version) {
  Visitor visitor;
  visitor.version = version;
  Walk(program, visitor);
  return std::move(visitor.results);
}

void settleSharing(const Target &target, semantics::SemanticsContext &context) {
  using Flag = semantics::Symbol::Flag;
  for (auto &[name, symbol] : context.FindScope(target.directive)) {
    // `parallel` privatises the variables of `do` loops, and `target` may map them.
    if (symbol->test(Flag::OmpPreDetermined))
      symbol->flags() = (symbol->flags() & ~semantics::Symbol::Flags{Flag::OmpPrivate, Flag::OmpPreDetermined}) |
                        semantics::Symbol::Flags{Flag::OmpShared};
    const semantics::Symbol &variable = symbol->GetUltimate();
    Category category = categoryOf(variable);
    // The plugin copies scalars itself.
    bool isCopied = category != Category::Scalar && (target.firstprivateCategories.count(category) || target.firstprivateCategories.count(Category::All));
    if (isCopied && symbol->test(Flag::OmpShared) && !target.named.count(name.ToString()) &&
        !variable.test(Flag::OmpDeclareTarget) && !semantics::IsAssumedSizeArray(variable))
      symbol->flags().reset(Flag::OmpShared).set(Flag::OmpFirstPrivate).set(Flag::OmpImplicit);
  }
}

} // namespace fxla
