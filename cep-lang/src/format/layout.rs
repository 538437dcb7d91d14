//! What goes between the tokens. It follows from brackets, commas and operators, so most syntax needs
//! no case of its own.

use cep_grammar::Rule;

use super::print::{Break, Comment, Gap, Piece};
use super::tree::Node;

struct Layout<'a> {
    text: &'a str,
    /// Where the last token that was laid out ends.
    end: usize,
    pieces: Vec<Piece<'a>>,
}

pub fn pieces<'a>(text: &'a str, declarations: &[Node<'a>]) -> Vec<Piece<'a>> {
    let mut layout = Layout { text, end: 0, pieces: Vec::new() };
    for declaration in declarations {
        layout.gap(declaration.start, "", Break::Always);
        layout.node(declaration, 1);
    }
    layout.gap(text.len(), "", Break::Always);
    layout.pieces
}

/// What stands between two neighbours that share a line.
fn spacing(parent: &Node, left: &Node, right: &Node) -> &'static str {
    let takes_arguments = parent.is(&[Rule::call, Rule::event_test, Rule::named_type]);
    let is_tight = parent.is(&[Rule::repeat, Rule::up_to, Rule::list_type])
        || left.is(&[Rule::minus, Rule::dot])
        || right.is(&[Rule::colon, Rule::dot, Rule::repeat, Rule::index])
        || takes_arguments && matches!(right.token, "(" | "[");
    if is_tight { "" } else { " " }
}

impl<'a> Layout<'a> {
    /// Lays out the space up to `next`. The comments there are kept; any tokens are the caller's affair.
    fn gap(&mut self, next: usize, flat: &'static str, breaks: Break) {
        let mut gap = Gap { flat, breaks, had_line_break: false, comments: Vec::new(), after_blank_line: false };
        let (between, is_first) = (&self.text[self.end..next], self.end == 0);
        let last = between.matches('\n').count();
        for (number, line) in between.split('\n').enumerate() {
            gap.had_line_break |= number > 0;
            if let Some(start) = line.find('#') {
                let (text, after_blank_line) = (line[start..].trim_end(), std::mem::take(&mut gap.after_blank_line));
                gap.comments.push(Comment { text, ends_code: number == 0 && !is_first, after_blank_line });
            } else if 0 < number && number < last {
                gap.after_blank_line |= line.trim().is_empty();
            }
        }
        self.end = next;
        self.pieces.push(Piece::Gap(gap));
    }

    /// If the node is a chain of operators, its later lines are indented by `hanging` levels.
    fn node(&mut self, node: &Node<'a>, hanging: usize) {
        if node.children.is_empty() {
            self.pieces.push(Piece::Token(node.token));
            self.end = node.start + node.token.len();
        } else if node.is_chain() {
            self.chain(node, hanging);
        } else if node.is(&[Rule::by]) {
            self.pieces.push(Piece::Begin);
            self.indented(1, |layout| layout.row(node, &node.children));
            self.pieces.push(Piece::End);
        } else {
            self.row(node, &node.children);
        }
    }

    fn indented(&mut self, levels: usize, inside: impl FnOnce(&mut Self)) {
        self.pieces.push(Piece::Indent(levels));
        inside(self);
        self.pieces.push(Piece::Outdent(levels));
    }

    /// Some of `parent`'s children, one after the other.
    fn row(&mut self, parent: &Node, mut nodes: &[Node<'a>]) {
        let mut left: Option<&Node> = None;
        while let [node, ..] = nodes {
            match left {
                Some(left) if left.token == "," && !parent.is(&[Rule::up_to]) => {
                    self.gap(node.start, " ", Break::AsNeeded)
                }
                Some(left) if node.token != "," => self.gap(node.start, spacing(parent, left, node), Break::Never),
                _ => {}
            }
            let opens = matches!(node.token, "(" | "[" | "{") && !parent.is(&[Rule::repeat, Rule::list_type]);
            let closing = || nodes.iter().position(|node| matches!(node.token, ")" | "]" | "}"));
            let taken = if opens { closing().map_or(1, |at| at + 1) } else { 1 };
            match &nodes[..taken] {
                [open, inside @ .., close] => self.brackets(parent, open, inside, close),
                // A comma stays with what it follows, ahead of any comment.
                _ if node.token == "," && left.is_some() => self.pieces.push(Piece::Token(",")),
                // The fields that follow a `when` are indented once.
                _ => self.node(node, if parent.is(&[Rule::when]) { 2 } else { 1 }),
            }
            (left, nodes) = (Some(&nodes[taken - 1]), &nodes[taken..]);
        }
    }

    /// Operands that share a line, or else each operator begins one.
    fn chain(&mut self, chain: &Node<'a>, hanging: usize) {
        let mut links = chain.children.chunk_by(|_, next| !next.is_operator());
        self.pieces.push(Piece::Begin);
        match links.next().unwrap_or_default() {
            // What binds tighter stands further in.
            [first] if first.is_chain() => self.node(first, hanging + 1),
            first => self.row(chain, first),
        }
        self.indented(hanging, |layout| {
            for link in links {
                let [operator, operand @ ..] = link else { continue };
                layout.gap(operand.first().unwrap_or(operator).start, " ", Break::WithGroup);
                layout.pieces.extend([Piece::Token(operator.token), Piece::Token(" ")]);
                layout.row(chain, operand);
            }
        });
        self.pieces.push(Piece::End);
    }

    /// Brackets that share a line with what they hold, or else hold it indented.
    fn brackets(&mut self, parent: &Node, open: &Node<'a>, inside: &[Node<'a>], close: &Node<'a>) {
        let has_clauses = parent.is(&[Rule::rule, Rule::test]);
        let entries: Vec<_> = inside.iter().enumerate().filter(|(_, node)| node.token != ",").collect();
        let padding = if open.token == "{" && !entries.is_empty() { " " } else { "" };
        let are_tokens = entries.iter().all(|(_, node)| node.children.is_empty());
        let is_short = entries.is_empty() || entries.len() == 1 && are_tokens && open.token != "{";
        let (opening, closing) = if is_short { (Break::Never, Break::Never) } else { (Break::Opening, Break::Closing) };

        self.node(open, 0);
        self.pieces.push(Piece::Begin);
        let mut gaps = Vec::new();
        self.indented(usize::from(!is_short), |layout| {
            for (number, &(at, entry)) in entries.iter().enumerate() {
                gaps.push(layout.pieces.len());
                match number {
                    0 => layout.gap(entry.start, padding, opening),
                    _ => layout.gap(entry.start, if has_clauses { "  " } else { " " }, Break::WithGroup),
                }
                // Alone in its brackets, a chain needs no indent to be seen as one.
                layout.node(entry, usize::from(entries.len() > 1));
                // Where commas are optional, a line break does as well.
                let lacks_comma = |next: &Node| !has_clauses && !layout.text[layout.end..next.start].contains('\n');
                let next = inside.get(at + 1).filter(|_| number + 1 < entries.len());
                if next.is_some_and(|next| next.token == "," || lacks_comma(next)) {
                    layout.pieces.push(Piece::Token(","));
                }
            }
        });
        gaps.push(self.pieces.len());
        self.gap(close.start, padding, closing);
        self.pieces.push(Piece::End);
        self.node(close, 0);

        // Entries keep the lines that their author gave them, and a list of plain values fills its lines.
        let was_broken = gaps.iter().any(|&at| matches!(&self.pieces[at], Piece::Gap(gap) if gap.had_line_break));
        if !has_clauses && (was_broken || are_tokens && open.token == "[") {
            for at in gaps {
                if let Piece::Gap(Gap { breaks: breaks @ Break::WithGroup, .. }) = &mut self.pieces[at] {
                    *breaks = Break::AsNeeded;
                }
            }
        }
    }
}
