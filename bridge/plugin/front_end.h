// flang 22 refuses legal workdistribute regions, and its own action has no hook between parsing and checking. So a
// file with regions goes through flang's stages one at a time, and workdistribute's statements are checked here.

#pragma once

#include "flang/Frontend/CompilerInstance.h"
#include "flang/Frontend/FrontendActions.h"
#include "flang/Lower/Bridge.h"
#include "flang/Optimizer/Passes/Pipelines.h"
#include "flang/Optimizer/Support/Utils.h"
#include "flang/Parser/parse-tree-visitor.h"
#include "flang/Parser/parsing.h"
#include "flang/Semantics/tools.h"

extern "C" void fxla_mend_lowering(void *module);

namespace fxla {

using namespace Fortran;
using namespace parser::literals;
using llvm::omp::Directive;

inline void rename(parser::OmpBlockConstruct &construct, Directive name) {
  std::get<parser::OmpDirectiveName>(std::get<parser::OmpBeginDirective>(construct.t).t).v = name;
  if (auto &end = std::get<std::optional<parser::OmpEndDirective>>(construct.t))
    std::get<parser::OmpDirectiveName>(end->t).v = name;
}

// Renames each region to a construct that has the same variables and may hold any statement, and then back.
struct Disguise {
  bool undo = false;
  std::map<const char *, Directive> trueNames;
  std::vector<Directive> enclosing{Directive::OMPD_unknown};
  std::vector<parser::OmpBlockConstruct *> regions;

  template <typename Node> bool Pre(Node &) { return true; }
  template <typename Node> void Post(Node &) {}
  bool Pre(parser::Expr &) { return false; }
  void Post(parser::OmpBlockConstruct &) { enclosing.pop_back(); }

  bool Pre(parser::OmpBlockConstruct &construct) {
    const parser::OmpBeginDirective &begin = construct.BeginDir();
    Directive name = begin.DirId();
    if (auto found = trueNames.find(begin.source.begin()); undo && found != trueNames.end()) {
      rename(construct, found->second);
      regions.push_back(&construct);
    } else if (auto other = standIn(begin); !undo && other) {
      trueNames[begin.source.begin()] = name;
      rename(construct, *other);
    }
    enclosing.push_back(name);
    return true;
  }

  // A misplaced directive keeps its name, for flang to refuse.
  std::optional<Directive> standIn(const parser::OmpBeginDirective &begin) const {
    bool inTeams = enclosing.back() == Directive::OMPD_teams || enclosing.back() == Directive::OMPD_target_teams;
    switch (begin.DirId()) {
    case Directive::OMPD_target_teams_workdistribute: return Directive::OMPD_target_teams;
    case Directive::OMPD_teams_workdistribute: return Directive::OMPD_teams;
    case Directive::OMPD_workdistribute:
      return inTeams && begin.Clauses().v.empty() ? std::optional(Directive::OMPD_parallel) : std::nullopt;
    default: return std::nullopt;
    }
  }
};

// Finds what can never be right in a region.
struct RegionRules {
  evaluate::FoldingContext &folding;
  parser::Messages errors{};
  // The construct that was entered last is not allowed, and its first statement has yet to say where it is.
  bool refusesNext = false;
  parser::CharBlock statement{};

  template <typename... Allowed, typename Node> static bool isOneOf(const Node &node) {
    return (std::holds_alternative<common::Indirection<Allowed>>(node.u) || ...);
  }

  void refuse(parser::CharBlock place) {
    errors.Say(place, "A WORKDISTRIBUTE region may hold only assignments, WHERE, FORALL, BLOCK and calls to pure "
                      "procedures"_err_en_US);
  }

  template <typename Reference> bool refuseImpure(const Reference *reference) {
    auto name = reference ? evaluate::FindImpureCall(folding, *reference) : std::nullopt;
    if (name)
      errors.Say(statement, "Impure procedure '%s' may not be called in a WORKDISTRIBUTE region"_err_en_US, *name);
    return name.has_value();
  }

  template <typename Node> bool Pre(const Node &) { return true; }
  template <typename Node> void Post(const Node &) {}

  template <typename Inner> bool Pre(const parser::Statement<Inner> &node) {
    statement = node.source;
    if (std::exchange(refusesNext, false))
      refuse(statement);
    return true;
  }

  bool Pre(const parser::OmpDirectiveName &name) {
    if (std::exchange(refusesNext, false))
      refuse(name.source);
    return false;
  }

  bool Pre(const parser::ExecutableConstruct &node) {
    using namespace parser;
    refusesNext |= !std::holds_alternative<Statement<ActionStmt>>(node.u) &&
                   !isOneOf<BlockConstruct, WhereConstruct, ForallConstruct, CompilerDirective>(node);
    return true;
  }

  bool Pre(const parser::ActionStmt &node) {
    using namespace parser;
    bool isAllowed = std::holds_alternative<ContinueStmt>(node.u) ||
                     isOneOf<AssignmentStmt, CallStmt, WhereStmt, ForallStmt>(node);
    if (!isAllowed)
      refuse(statement);
    return isAllowed;
  }

  bool Pre(const parser::AssignmentStmt &node) {
    const evaluate::Assignment *assignment = semantics::GetAssignment(node);
    return !refuseImpure(assignment ? std::get_if<evaluate::ProcedureRef>(&assignment->u) : nullptr);
  }

  bool Pre(const parser::CallStmt &node) { return !refuseImpure(node.typedCall.get()); }

  bool Pre(const parser::Expr &node) {
    refuseImpure(semantics::GetExpr(nullptr, node));
    return false;
  }
};

// A construct's name for a shared variable lacks OPTIONAL, so flang would hand an absent one to an intrinsic as present.
inline void keepOptional(semantics::Scope &scope) {
  using semantics::Attr;
  if (scope.kind() == semantics::Scope::Kind::OtherConstruct)
    for (auto &[name, symbol] : scope)
      if (symbol->test(semantics::Symbol::Flag::OmpShared) && symbol->GetUltimate().attrs().test(Attr::OPTIONAL))
        symbol->attrs().set(Attr::OPTIONAL);
  for (semantics::Scope &inner : scope.children())
    keepOptional(inner);
}

// Leaves the checked parse tree in the compiler instance.
class Analysis : public frontend::FrontendAction {
  void executeAction() override {}

  bool beginSourceFileAction() override {
    if (!runPrescan() || !runParse(/*emitMessages=*/false))
      return false;
    frontend::CompilerInstance &instance = getInstance();
    Disguise disguise;
    parser::Walk(*instance.getParsing().parseTree(), disguise);
    if (!runSemanticChecks())
      return false;
    disguise.undo = true;
    parser::Walk(*instance.getParsing().parseTree(), disguise);
    keepOptional(instance.getSemanticsContext().globalScope());

    RegionRules rules{instance.getSemanticsContext().foldingContext()};
    for (const parser::OmpBlockConstruct *region : disguise.regions)
      parser::Walk(std::get<parser::Block>(region->t), rules);
    if (rules.errors.empty())
      return generateRtTypeTables();
    clang::DiagnosticsEngine &diagnostics = instance.getDiagnostics();
    diagnostics.Report(diagnostics.getCustomDiagID(clang::DiagnosticsEngine::Error, "Semantic errors in %0"))
        << getCurrentFile();
    rules.errors.Emit(instance.getSemaOutputStream(), instance.getAllCookedSources());
    return false;
  }
};

// The HLFIR for the tree that `Analysis` left. Null after an error, which MLIR has printed.
inline mlir::OwningOpRef<mlir::ModuleOp> lowerTree(frontend::CompilerInstance &instance, mlir::MLIRContext &context) {
  frontend::CompilerInvocation &flags = instance.getInvocation();
  semantics::SemanticsContext &semantics = instance.getSemanticsContext();
  const llvm::TargetMachine &machine = instance.getTargetMachine();
  fir::KindMapping kinds(&context, llvm::ArrayRef<fir::KindTy>(fir::fromDefaultKinds(semantics.defaultKinds())));
  auto bridge = Fortran::lower::LoweringBridge::create(
      context, semantics, semantics.defaultKinds(), semantics.intrinsics(), semantics.targetCharacteristics(),
      instance.getAllCookedSources(), flags.getTargetOpts().triple, kinds, flags.getLoweringOpts(),
      flags.getFrontendOpts().envDefaults, flags.getFrontendOpts().features, machine, flags.getTargetOpts(),
      flags.getCodeGenOpts());
  setOffloadModuleInterfaceAttributes(bridge.getModule(), flags.getLangOpts());
  setOpenMPVersionAttribute(bridge.getModule(), flags.getLangOpts().OpenMPVersion);
  bridge.lower(*instance.getParsing().parseTree(), semantics);

  mlir::OwningOpRef<mlir::ModuleOp> module = bridge.getModuleAndRelease();
  fxla_mend_lowering(module->getOperation());
  mlir::PassManager passes((*module)->getName(), mlir::OpPassManager::Nesting::Implicit);
  fir::createOpenMPFIRPassPipeline(passes, {/*isTargetDevice=*/false, flags.getCodeGenOpts().getDoConcurrentMapping()});
  return mlir::succeeded(passes.run(*module)) ? std::move(module) : nullptr;
}

} // namespace fxla
