//! The methods that make a tensor cheap to keep, and how they are applied to a tensor or to a container of them.

use leaktop_syntax::Node;

use crate::values::{Form, Value};

pub const TREE_MAP: &str = "torch.utils._pytree.tree_map_only";

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Method {
    Detach,
    /// For a tensor that is differentiated again, but whose history is not.
    NewLeaf,
    Item,
    Clone,
}

impl Method {
    pub fn call(self) -> &'static str {
        match self {
            Self::Detach => ".detach()",
            Self::NewLeaf => ".detach().requires_grad_()",
            Self::Item => ".item()",
            Self::Clone => ".clone()",
        }
    }

    pub fn cuts_history(self) -> bool {
        matches!(self, Self::Detach | Self::NewLeaf)
    }

    /// Whether it would make such a value smaller. `target` is what the value is assigned to.
    pub fn helps(self, value: &Value, target: Option<Node>) -> bool {
        match self {
            Self::Detach | Self::NewLeaf => value.requires_grad,
            Self::Item => value.is_scalar,
            // A view owns its base, so a base that has its view in an attribute owns itself.
            Self::Clone => value.pins || (value.is_view && target.is_some_and(|it| it.is("attribute"))),
        }
    }

    /// The expression with the method applied. `None` unless one spelling serves for all the `values` that it has had.
    pub fn applied(self, node: Node, values: &[Value]) -> Option<String> {
        let form = values.first()?.form;
        values.iter().all(|value| value.form == form).then_some(())?;
        let is_atom = node.is_any(&["identifier", "attribute", "call", "subscript"]);
        let text = if is_atom { node.text().to_owned() } else { format!("({})", node.text()) };
        let each = match values.iter().any(|value| value.is_mixed) {
            true => self.if_tensor("t"),
            false => format!("t{}", self.call()),
        };
        Some(match form {
            Form::Tensor if self == Self::Item => format!("{}.item()", text.strip_suffix(".detach()").unwrap_or(&text)),
            Form::Tensor => format!("{text}{}", self.call()),
            Form::Tuple => format!("tuple({each} for t in {text})"),
            Form::List => format!("[{each} for t in {text}]"),
            Form::Dict => format!("{{key: {each} for key, t in {text}.items()}}"),
            Form::Nested => format!("{TREE_MAP}(torch.Tensor, lambda t: t{}, {text})", self.call()),
            Form::Other => return None,
        })
    }

    /// For a variable that is not always a tensor.
    pub fn if_tensor(self, name: &str) -> String {
        format!("{name}{} if hasattr({name}, \"detach\") else {name}", self.call())
    }
}
