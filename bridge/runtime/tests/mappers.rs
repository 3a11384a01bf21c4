//! Mappers and `declare target` scalars, through the calls that compiled programs make.

use std::ffi::{c_char, c_int, c_void};
use std::mem::offset_of;
use std::ptr::{null, null_mut};
use std::sync::Once;

use fxla_abi::MapFlags as Flags;
use fxla_runtime as _;

const ENTER: i32 = 1;
const EXIT: i32 = 2;
const UPDATE: i32 = 3;
const DECLARE: i32 = 4;
const NATIVE_REGION: i32 = 9;
const DEVICE: i64 = 0;
const HOST: i64 = -1;
const BOTH: Flags = Flags::TO.union(Flags::FROM);

#[repr(C)]
struct Directive {
    is_idle: i32,
    kind: i32,
    line: i64,
    file: *const c_char,
}

#[repr(C)]
struct Entry {
    variable: *mut c_void,
    flags: u32,
    unit: i32,
    element_bytes: i64,
    parent: i64,
    rank: i64,
    bounds: *const [i64; 4],
    name: *const c_char,
}

unsafe extern "C" {
    fn fxla_map_begin(directive: *mut Directive, device: i64, entries: *mut Entry, count: i64) -> *mut c_void;
    fn fxla_map_end(construct: *mut c_void);
    fn fxla_map_members(members: *mut c_void, entries: *const Entry, count: i64);
    safe fn omp_target_is_present(host: *const c_void, device: c_int) -> c_int;
}

#[repr(C)]
#[derive(Clone)]
struct Node {
    input: i64,
    output: i64,
    unmapped: i64,
    /// The descriptor of a scalar pointer.
    next: *mut Node,
    rest_of_descriptor: [usize; 2],
}

fn nodes(count: usize) -> Vec<Node> {
    vec![Node { input: 1, output: 2, unmapped: 3, next: null_mut(), rest_of_descriptor: [size_of::<Node>(), 0] }; count]
}

fn entry<T>(variable: *mut T, flags: Flags, unit: i32, parent: i64) -> Entry {
    let element_bytes = size_of::<T>() as i64;
    let name = c"item".as_ptr();
    Entry { variable: variable.cast(), flags: flags.bits(), unit, element_bytes, parent, rank: 0, bounds: null(), name }
}

/// `map(to: node%input) map(from: node%output) map(tofrom: node%next)`, with itself for the last.
extern "C" fn mapper(node: *mut c_void, members: *mut c_void) {
    let member = |offset| node.wrapping_byte_add(offset).cast::<i64>();
    let entries = [
        entry(member(offset_of!(Node, input)), Flags::TO, 8, -1),
        entry(offset_of!(Node, output) as *mut i64, Flags::FROM | Flags::IN_EACH_ELEMENT, 8, -1),
        entry(member(offset_of!(Node, next)), BOTH | Flags::DESCRIBED | Flags::PARTIAL, 0, -1),
        entry(mapper as *mut c_void, Flags::MAPPER, 0, 2),
    ];
    // SAFETY: the runtime has called this mapper, and the entries describe the node.
    unsafe { fxla_map_members(members, entries.as_ptr(), 4) }
}

/// `map(tofrom: node)`
extern "C" fn whole_mapper(node: *mut c_void, members: *mut c_void) {
    // SAFETY: as above.
    unsafe { fxla_map_members(members, &entry(node.cast::<Node>(), BOTH, 0, -1), 1) }
}

/// Runs `body` with the address that the directive gives for its first entry.
fn run<T>(kind: i32, device: i64, entries: &mut [Entry], body: impl FnOnce(*mut T)) {
    static SET_UP: Once = Once::new();
    // SAFETY: every test comes here before anything reads the environment.
    SET_UP.call_once(|| unsafe { std::env::set_var("FXLA_DEVICE", "cpu-discrete") });
    let mut directive = Directive { is_idle: 0, kind, line: 1, file: c"test".as_ptr() };
    // SAFETY: the entries describe live variables.
    unsafe {
        let construct = fxla_map_begin(&raw mut directive, device, entries.as_mut_ptr(), entries.len() as i64);
        body(entries[0].variable.cast());
        fxla_map_end(construct);
    }
}

type Mapper = extern "C" fn(*mut c_void, *mut c_void);

fn map(kind: i32, nodes: &mut [Node], flags: Flags, mapper: Mapper, body: impl FnOnce(&mut [Node])) {
    let bounds = [0, 0, 0, nodes.len() as i64];
    let array = Entry { rank: 1, bounds: &bounds, ..entry(nodes.as_mut_ptr(), flags | Flags::PARTIAL, 0, -1) };
    let mut entries = [array, entry(mapper as *mut c_void, Flags::MAPPER, 0, 0)];
    // SAFETY: the runtime gives the address of one of the array's copies.
    run(kind, DEVICE, &mut entries, |first| body(unsafe { std::slice::from_raw_parts_mut(first, nodes.len()) }));
}

fn values(node: &Node) -> [i64; 3] {
    [node.input, node.output, node.unmapped]
}

fn is_present(node: &Node) -> bool {
    omp_target_is_present((&raw const node.input).cast(), 0) != 0
}

fn compute(node: &mut Node) {
    node.output = 10 * node.input;
    node.input = -1;
    node.unmapped = -1;
}

#[test]
fn map_types_decay_against_the_clause() {
    for (flags, expected) in [(BOTH, [1, 10, 3]), (Flags::TO, [1, 2, 3]), (Flags::empty(), [1, 2, 3])] {
        let mut nodes = nodes(2000);
        map(NATIVE_REGION, &mut nodes, flags, mapper, |nodes| nodes.iter_mut().for_each(compute));
        assert!(nodes.iter().all(|node| values(node) == expected && !is_present(node)));
    }
}

#[test]
fn enter_update_and_exit_go_through_the_mapper() {
    let mut nodes = nodes(3);
    map(ENTER, &mut nodes, Flags::TO, mapper, |_| {});
    map(ENTER, &mut nodes, Flags::TO, mapper, |_| {});
    nodes[1].input = 5;
    nodes[1].output = 6;
    map(UPDATE, &mut nodes, Flags::TO, mapper, |_| {});
    map(NATIVE_REGION, &mut nodes, BOTH, mapper, |nodes| nodes.iter_mut().for_each(compute));
    assert_eq!(values(&nodes[1]), [5, 6, 3]);
    map(UPDATE, &mut nodes[1..], Flags::FROM, mapper, |_| {});
    assert_eq!(nodes.iter().map(values).collect::<Vec<_>>(), [[1, 2, 3], [5, 50, 3], [1, 10, 3]]);
    map(EXIT, &mut nodes, Flags::DELETE, mapper, |_| {});
    assert!(!nodes.iter().any(is_present));
}

#[test]
fn a_mapper_may_name_the_element_itself() {
    let mut nodes = nodes(50_000);
    map(ENTER, &mut nodes, Flags::TO, whole_mapper, |_| {});
    map(NATIVE_REGION, &mut nodes, BOTH, whole_mapper, |nodes| nodes.iter_mut().for_each(compute));
    assert!(nodes.iter().all(|node| values(node) == [1, 2, 3]));
    map(EXIT, &mut nodes, Flags::FROM, whole_mapper, |_| {});
    assert!(nodes.iter().all(|node| values(node) == [-1, 10, -1]));
}

#[test]
fn a_long_ring_is_mapped_once() {
    const LENGTH: usize = 50_000;
    let mut ring = nodes(LENGTH);
    for position in 0..LENGTH {
        ring[position].next = &raw mut ring[(position + 1) % LENGTH];
    }
    map(ENTER, &mut ring[..1], Flags::TO, mapper, |_| {});
    map(NATIVE_REGION, &mut ring[..1], BOTH, mapper, |head| {
        let head = head.as_mut_ptr();
        let last = (0..LENGTH).fold(head, |node, _| {
            // SAFETY: each node's copy on the device points to the next one's.
            let node = unsafe { &mut *node };
            compute(node);
            node.next
        });
        assert_eq!(last, head);
    });
    assert!(ring.iter().all(|node| values(node) == [1, 2, 3]));
    map(EXIT, &mut ring[..1], Flags::FROM, mapper, |_| {});
    assert!(ring.iter().all(|node| values(node) == [1, 10, 3] && !is_present(node)));
    // No node's storage is left to get in the way of the whole.
    run::<Node>(NATIVE_REGION, DEVICE, &mut [entry(ring.as_mut_ptr().cast::<[Node; 9]>(), Flags::TO, 0, -1)], |_| {});
}

#[test]
fn only_a_declared_scalar_is_shared() {
    let [declared, plain] = [4i64, 4].map(|value| Box::into_raw(Box::new(value)));
    let flags = Flags::FIRSTPRIVATE | Flags::SHARED_IF_DECLARED;
    run::<i64>(DECLARE, DEVICE, &mut [entry(declared, Flags::TO, 8, -1)], |_| {});
    for device in [DEVICE, HOST] {
        run::<i64>(NATIVE_REGION, device, &mut [entry(plain, flags, 8, -1)], |given| assert!(given.is_null()));
    }
    run(NATIVE_REGION, HOST, &mut [entry(declared, flags, 8, -1)], |given| assert_eq!(given, declared));
    // SAFETY: both copies of the scalar live for ever.
    unsafe {
        run(NATIVE_REGION, DEVICE, &mut [entry(declared, flags, 8, -1)], |given: *mut i64| *given += 1);
        assert_eq!(*declared, 4);
        run::<i64>(UPDATE, DEVICE, &mut [entry(declared, Flags::FROM, 8, -1)], |_| {});
        assert_eq!(*declared, 5);
    }
}
