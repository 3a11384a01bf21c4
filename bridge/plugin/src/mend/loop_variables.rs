//! In an OpenMP `loop` construct flang leaves the variables of inner `do` loops shared, so threads overwrite each
//! other's subscripts.

use itertools::Itertools;

use crate::mapping::pointee;
use crate::mlir::{Op, Value};
use crate::private::redirect;

/// Gives each thread its own.
pub fn privatise_all(module: Op) {
    for nest in module.find_all("omp.loop_nest") {
        let Some(team) = nest.ancestors().find(|op| op.is("omp.parallel")) else { continue };
        for variable in nest.find_all("fir.do_loop").into_iter().filter_map(variable_of).collect_vec() {
            let users = variable.users().filter(|user| user.ancestors().contains(&nest)).collect_vec();
            let (ty, is_shared) =
                (variable.ty(), variable.definition().is_some_and(|op| !op.ancestors().contains(&team)));
            if let Some(integer) = pointee(&ty).filter(|_| is_shared && !users.is_empty()) {
                let text = format!(
                    "%slot = fir.alloca {integer} {{pinned}}
                     %own, %same = hlfir.declare %slot {{uniq_name = \".index\"}} : ({ty}) -> ({ty}, {ty})"
                );
                redirect(&users, variable, team.body().first().splice(&[], &text).result());
            }
        }
    }
}

/// The user's loops start each trip by storing their variable.
fn variable_of(inner: Op) -> Option<Value> {
    let (store, own) = (inner.body().first(), inner.body().arguments().get(1).copied()?);
    (store.is("fir.store") && store.operand(0) == own).then(|| store.operand(1))
}
