//! Transformational intrinsics, array constructors and inquiries. A method gives `None` if its intrinsics cannot
//! have the wanted type and shape.

use itertools::Itertools;

use super::builder::Builder;
use super::values::Class::{Complex, Integer, Logical, Real};
use super::values::{Expression, Magnitude, Number, Type, points, size};

/// Makes an expression of a type and a shape, nested to at most a depth.
type Production = fn(&mut Builder, Type, &[Number], u32) -> Option<Expression>;

/// The array that a reduction consumes.
struct Source {
    shape: Vec<Number>,
    /// The `dim` argument with its comma, or nothing.
    dim: String,
    /// How many elements make one result.
    count: Number,
}

fn without(shape: &[Number], dimension: usize) -> Vec<Number> {
    [&shape[..dimension], &shape[dimension + 1..]].concat()
}

impl Builder {
    pub fn transformational(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let any_rank: &[Production] = &[Self::reduce, Self::reduce, Self::locate, Self::multiply];
        let scalars: &[Production] = &[Self::inquire, Self::reduce];
        let arrays: &[Production] = &[Self::shift, Self::shift, Self::spread, Self::reshape, Self::unpack];
        let of_rank: &[Production] = match shape.len() {
            1 => &[Self::pack, Self::construct, Self::transfer],
            2 => &[Self::transpose, Self::multiply],
            _ => &[],
        };
        self.pick(&[any_rank, if shape.is_empty() { scalars } else { arrays }, of_rank].concat())(
            self, ty, shape, depth,
        )
    }

    /// A `dim` argument, now and then one that is known only at run time.
    fn dim(&mut self, dimension: usize) -> String {
        let dim = dimension as i64 + 1;
        format!(", dim={}", if self.chance(10) { self.number(dim..=dim) } else { dim.into() })
    }

    fn optional(&mut self, keyword: &str, make: impl FnOnce(&mut Self) -> Expression) -> String {
        if self.chance(35) { format!(", {keyword}={}", make(self)) } else { String::new() }
    }

    fn optional_mask(&mut self, shape: &[Number], depth: u32) -> String {
        self.optional("mask", |this| this.mask(if this.chance(10) { &[] } else { shape }, depth))
    }

    fn along_one_dimension(&mut self, result: &[Number]) -> Source {
        let mut shape = result.to_vec();
        let dimension = self.below(result.len() + 1);
        let count = self.extent(result);
        shape.insert(dimension, count.clone());
        Source { shape, dim: self.dim(dimension), count }
    }

    fn along_all(shape: Vec<Number>) -> Source {
        Source { count: size(&shape), shape, dim: String::new() }
    }

    fn reduce(&mut self, ty: Type, result: &[Number], depth: u32) -> Option<Expression> {
        let is_whole = result.is_empty() && self.chance(85);
        let Source { shape, dim, count } =
            if is_whole { Self::along_all(self.array_shape()) } else { self.along_one_dimension(result) };
        let name = self.pick(match ty.class {
            Integer => &["sum", "sum", "product", "maxval", "minval", "count", "count", "iall", "iany", "iparity"],
            Real => &["sum", "sum", "sum", "product", "maxval", "minval"],
            Complex => &["sum", "sum", "product"],
            Logical => &["any", "all", "parity"],
        });
        if name == "count" {
            let text = format!("count({}{dim}, kind={})", self.mask(&shape, depth), ty.kind);
            return Some(Expression { text, magnitude: Magnitude::whole(count.most() as f64) });
        }
        let mut array = self.expression(ty, &shape, depth);
        if name == "product" && ty.class != Complex && !ty.holds(array.magnitude.product_of(count.most())) {
            let text = format!("merge({}, {}, {array} > 0)", ty.literal(-1), ty.literal(1));
            array = Expression { text, magnitude: Magnitude::whole(1.0) };
        }
        let mask = if ty.class == Logical { String::new() } else { self.optional_mask(&shape, depth) };
        let mut text = format!("{name}({array}{dim}{mask})");
        let may_be_empty = count.least() == 0 || !mask.is_empty();
        let magnitude = match name {
            "sum" => array.magnitude.sum_of(count.most()),
            "product" => array.magnitude.product_of(count.most()),
            "maxval" | "minval" if may_be_empty => {
                text = format!("max({}, min({}, {text}))", ty.literal(-9), ty.literal(9));
                array.magnitude.either(Magnitude::whole(9.0))
            }
            "iall" | "iany" | "iparity" => array.magnitude.mixed_bits(),
            _ => array.magnitude,
        };
        Some(Expression { text, magnitude })
    }

    fn locate(&mut self, ty: Type, result: &[Number], depth: u32) -> Option<Expression> {
        (ty.class == Integer).then_some(())?;
        let rank = result.iter().exactly_one().ok().and_then(Number::constant).filter(|rank| (1..=4).contains(rank));
        let Source { shape, dim, count } = match rank {
            Some(rank) => Self::along_all(self.shape(rank as usize)),
            None => self.along_one_dimension(result),
        };
        let name = self.pick(&["maxloc", "minloc", "findloc"]);
        let element = if name == "findloc" { self.any_type() } else { self.type_of(&[Integer, Real]) };
        let array = self.expression(element, &shape, depth);
        let value = if name == "findloc" { format!(", {}", self.expression(element, &[], 0)) } else { String::new() };
        let mask = self.optional_mask(&shape, depth);
        let back = self.optional("back", |this| this.mask(&[], 0));
        let text = format!("{name}({array}{value}{dim}{mask}, kind={}{back})", ty.kind);
        let longest = if dim.is_empty() { shape.iter().map(Number::most).max()? } else { count.most() };
        Some(Expression { text, magnitude: Magnitude::whole(longest as f64) })
    }

    fn multiply(&mut self, ty: Type, result: &[Number], depth: u32) -> Option<Expression> {
        let inner = self.extent(result);
        let (name, left, right): (_, &[&Number], &[&Number]) = match result {
            [] => ("dot_product", &[&inner], &[&inner]),
            [rows] if self.chance(50) => ("matmul", &[rows, &inner], &[&inner]),
            [columns] => ("matmul", &[&inner], &[&inner, columns]),
            [rows, columns] => ("matmul", &[rows, &inner], &[&inner, columns]),
            _ => return None,
        };
        let types = self.shuffled([ty, self.narrower(ty)]);
        let a = self.expression(types[0], &left.iter().copied().cloned().collect_vec(), depth);
        let b = self.expression(types[1], &right.iter().copied().cloned().collect_vec(), depth);
        let magnitude = a.magnitude.times(b.magnitude).sum_of(inner.most());
        Some(Expression { text: format!("{name}({a}, {b})"), magnitude })
    }

    fn inquire(&mut self, ty: Type, _: &[Number], depth: u32) -> Option<Expression> {
        (ty.class == Integer).then_some(())?;
        let shape = self.array_shape();
        let element = self.any_type();
        let array = self.expression(element, &shape, depth.min(1));
        let dim = self.dim(self.below(shape.len()));
        let text = match self.pick(&["size", "lbound", "ubound", "pack"]) {
            "pack" => format!("size(pack({array}, {}), kind={})", self.mask(&shape, depth), ty.kind),
            name => format!("{name}({array}{dim}, kind={})", ty.kind),
        };
        Some(Expression { text, magnitude: Magnitude::whole(points(&shape) as f64 + 3.0) })
    }

    fn shift(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let dimension = self.below(shape.len());
        let array = self.expression(ty, shape, depth);
        let others = without(shape, dimension);
        let reach = shape[dimension].most() + 2;
        let shift = match self.below(4) {
            0 => self.conformable(self.type_of(&[Integer]), &others, depth.min(1)).text,
            1 => self.number(-reach..=reach).to_string(),
            _ => self.number(-2..=2).to_string(),
        };
        let name = self.pick(&["cshift", "eoshift"]);
        let dim = self.dim(dimension);
        let mut magnitude = array.magnitude;
        let mut boundary = String::new();
        if name == "eoshift" && self.chance(60) {
            let value = self.conformable(ty, &others, depth.min(1));
            boundary = format!(", boundary={value}");
            magnitude = magnitude.either(value.magnitude);
        }
        Some(Expression { text: format!("{name}({array}, {shift}{boundary}{dim})"), magnitude })
    }

    fn spread(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let dimension = self.below(shape.len());
        let source = self.expression(ty, &without(shape, dimension), depth);
        let text = format!("spread({source}{}, ncopies={})", self.dim(dimension), shape[dimension]);
        Some(Expression { text, ..source })
    }

    fn transpose(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let matrix = self.expression(ty, &[shape[1].clone(), shape[0].clone()], depth);
        Some(Expression { text: format!("transpose({matrix})"), ..matrix })
    }

    fn reshape(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let is_padded = self.chance(20);
        let source_shape = match self.below(3) {
            _ if is_padded => self.array_shape(),
            0 => vec![size(shape).plus(self.between(0..=1))],
            1 => vec![shape[0].clone(), size(&shape[1..])],
            _ => self.shuffled(shape.to_vec()),
        };
        let source = self.expression(ty, &source_shape, depth);
        let mut text = format!("reshape({source}, [{}]", shape.iter().join(", "));
        let mut magnitude = source.magnitude;
        if is_padded {
            let pad = self.load(ty, &[self.between(1..=3).into()]);
            text += &format!(", pad={pad}");
            magnitude = magnitude.either(pad.magnitude);
        }
        if self.chance(30) {
            text += &format!(", order={:?}", self.shuffled(1..=shape.len()));
        }
        Some(Expression { text: text + ")", magnitude })
    }

    fn pack(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let source = Some(self.array_shape()).filter(|source| shape[0].minus(size(source)).least() >= 0);
        let source = source.as_deref().unwrap_or(shape);
        let array = self.expression(ty, source, depth);
        let mask = self.mask(source, depth);
        let rest = self.load(ty, shape);
        let magnitude = array.magnitude.either(rest.magnitude);
        Some(Expression { text: format!("pack({array}, {mask}, {rest})"), magnitude })
    }

    fn unpack(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let vector = self.expression(ty, &[size(shape)], depth);
        let mask = self.mask(shape, depth);
        let field = self.conformable(ty, shape, depth);
        let magnitude = vector.magnitude.either(field.magnitude);
        Some(Expression { text: format!("unpack({vector}, {mask}, {field})"), magnitude })
    }

    fn transfer(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let source = self.expression(ty, shape, depth);
        let bits = self.type_of(&[Integer]);
        let text = format!("transfer(transfer({source}, [{}]), [{}], {})", bits.literal(0), ty.literal(0), shape[0]);
        Some(Expression { text, ..source })
    }

    fn construct(&mut self, ty: Type, shape: &[Number], depth: u32) -> Option<Expression> {
        let scalars = self.between(0..=shape[0].least().min(3));
        let mut items = (0..scalars).map(|_| self.expression(ty, &[], depth.min(1))).collect_vec();
        let rest = shape[0].minus(scalars);
        if self.chance(40) {
            let index = self.open_index(&rest);
            let item = self.expression(ty, &[], depth.min(1));
            self.indices.pop();
            items.push(Expression { text: format!("({item}, {index} = 1, {rest})"), ..item });
        } else if items.is_empty() || rest.most() > 0 {
            items.push(self.expression(ty, &[rest], depth));
        }
        let magnitude = items.iter().map(|item| item.magnitude).reduce(Magnitude::either)?;
        Some(Expression { text: format!("[{}]", self.shuffled(items).iter().join(", ")), magnitude })
    }
}
