//! Translates a plain condition in Groovy or JavaScript to CEL, keeping what it means in its own language.

use super::tokens::{Token, Tokens, quoted};

const GETTERS: [&str; 12] = [
    "get",
    "getArray",
    "getBoolean",
    "getFloat32",
    "getFloat64",
    "getInt8",
    "getInt16",
    "getInt32",
    "getInt64",
    "getMap",
    "getString",
    "getStruct",
];

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Language {
    Groovy,
    JavaScript,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Kind {
    Literal,
    /// A part of the record, of any type.
    Path,
    Boolean,
    Other,
}

/// A piece of CEL that can stand as an operand without brackets.
pub(super) struct Term {
    pub cel: String,
    pub kind: Kind,
}

impl Term {
    fn boolean(cel: String) -> Self {
        Self { cel, kind: Kind::Boolean }
    }

    fn truth(self) -> String {
        if self.kind == Kind::Boolean { self.cel } else { format!("truthy({})", self.cel) }
    }

    fn is_simple(&self) -> bool {
        matches!(self.kind, Kind::Literal | Kind::Path)
    }
}

type Parsed<T = Term> = Result<T, String>;

/// The error names the place that was not understood.
pub fn to_cel(source: &str, language: Language) -> Parsed<String> {
    let mut parser = Parser { tokens: Tokens::new(source)?, language };
    let term = parser.conditional()?;
    parser.tokens.take(";");
    parser.tokens.expect_end()?;
    Ok(term.cel)
}

/// Compares as JavaScript's `==` does, for which a number equals its text.
pub(super) fn loosely_equal(left: &Term, right: &Term) -> String {
    let (path, literal) = if left.kind == Kind::Literal { (right, left) } else { (left, right) };
    let other_form = match literal.cel.trim_matches('"') {
        _ if literal.kind != Kind::Literal || path.kind != Kind::Path => None,
        flag @ ("true" | "false") if flag == literal.cel => Some(u8::from(flag == "true").to_string()),
        digits if digits.parse::<i64>().is_ok() && digits == literal.cel => Some(quoted(digits)),
        digits => digits.parse::<i64>().ok().map(|number| number.to_string()),
    };
    match other_form {
        Some(other) => format!("({0} == {1} || {0} == {other})", path.cel, literal.cel),
        None => format!("({} == {})", path.cel, literal.cel),
    }
}

struct Parser<'a> {
    tokens: Tokens<'a>,
    language: Language,
}

impl Parser<'_> {
    fn conditional(&mut self) -> Parsed {
        self.tokens.enter()?;
        let mut term = self.chain("||", |parser| parser.chain("&&", Self::comparison))?;
        if self.tokens.take("?") {
            let then = self.conditional()?;
            self.tokens.expect(":")?;
            let otherwise = self.conditional()?;
            let kind =
                if then.kind == Kind::Boolean && otherwise.kind == Kind::Boolean { Kind::Boolean } else { Kind::Other };
            term = Term { cel: format!("({} ? {} : {})", term.truth(), then.cel, otherwise.cel), kind };
        }
        self.tokens.leave();
        Ok(term)
    }

    fn chain(&mut self, operator: &str, operand: fn(&mut Self) -> Parsed) -> Parsed {
        let first = operand(self)?;
        if !self.tokens.take(operator) {
            return Ok(first);
        }
        let mut operands = vec![first.truth()];
        loop {
            operands.push(operand(self)?.truth());
            if !self.tokens.take(operator) {
                return Ok(Term::boolean(format!("({})", operands.join(&format!(" {operator} ")))));
            }
        }
    }

    fn comparison(&mut self) -> Parsed {
        let left = self.concatenation()?;
        let place = self.tokens.not_understood();
        let operators = ["===", "!==", "==", "!=", "<=", ">=", "<", ">"];
        // In Groovy the first two compare identities.
        let operators = &operators[if self.language == Language::Groovy { 2 } else { 0 }..];
        let Some(operator) = self.tokens.take_any(operators) else { return Ok(left) };
        let right = self.concatenation()?;
        Ok(Term::boolean(match (operator, self.language) {
            ("==", Language::JavaScript) => loosely_equal(&left, &right),
            ("!=", Language::JavaScript) => format!("(!{})", loosely_equal(&left, &right)),
            ("===" | "!==" | "==" | "!=", _) => format!("({} {} {})", left.cel, &operator[..2], right.cel),
            _ if !left.is_simple() || !right.is_simple() => return Err(place),
            (_, Language::Groovy) => ordered_in_groovy(&left, operator, &right),
            (_, Language::JavaScript) => {
                let or_zero =
                    |Term { cel, kind }| if kind == Kind::Path { format!("({cel} == null ? 0 : {cel})") } else { cel };
                format!("({} {operator} {})", or_zero(left), or_zero(right))
            }
        }))
    }

    /// Only a sum that starts with a text is sure to join texts.
    fn concatenation(&mut self) -> Parsed {
        let first = self.unary()?;
        if first.kind != Kind::Literal || !first.cel.starts_with('"') || self.tokens.current != Token::Symbol("+") {
            return Ok(first);
        }
        let mut cel = first.cel;
        while self.tokens.take("+") {
            cel += &format!(" + string({})", self.unary()?.cel);
        }
        Ok(Term { cel: format!("({cel})"), kind: Kind::Other })
    }

    fn unary(&mut self) -> Parsed {
        if self.tokens.take("!") {
            self.tokens.enter()?;
            let operand = self.unary()?.truth();
            self.tokens.leave();
            return Ok(Term::boolean(format!("(!{operand})")));
        }
        if self.tokens.take("(") {
            let inner = self.conditional()?;
            return self.tokens.expect(")").map(|()| inner);
        }
        match self.tokens.take_literal()? {
            Some(cel) => Ok(Term { cel, kind: Kind::Literal }),
            None => self.path(),
        }
    }

    fn path(&mut self) -> Parsed {
        let mut path = match self.tokens.take_any(&["key", "value", "topic", "header"]) {
            Some("header") => return self.header(),
            Some(root) => root.to_owned(),
            None => return Err(self.tokens.not_understood()),
        };
        // With `?.`, the result is null if one of these is.
        let mut nullable = Vec::new();
        let mut kind = Kind::Path;
        while kind == Kind::Path && matches!(self.tokens.current, Token::Symbol("." | "?." | "[")) {
            if self.tokens.current == Token::Symbol("?.") {
                nullable.push(format!("{path} == null"));
            }
            match self.step()? {
                Step::Field(name) => path += &format!("[{}]", quoted(&name)),
                Step::Test(method, text) => {
                    path = if method == "equals" {
                        format!("({path} == {text})")
                    } else {
                        format!("{path}.{method}({text})")
                    };
                    kind = Kind::Boolean;
                }
            }
        }
        if nullable.is_empty() {
            return Ok(Term { cel: path, kind });
        }
        let instead = if kind == Kind::Boolean { "false" } else { "null" };
        Ok(Term { cel: format!("({} ? {instead} : {path})", nullable.join(" || ")), kind })
    }

    /// Debezium gives a header as an object with a schema and a value.
    fn header(&mut self) -> Parsed {
        let place = self.tokens.not_understood();
        let Step::Field(name) = self.step()? else { return Err(place) };
        let name = quoted(&name);
        if self.tokens.take_any(&[".", "?."]).is_none() {
            return Ok(Term { cel: format!("({name} in headers ? true : null)"), kind: Kind::Other });
        }
        self.tokens.expect("value")?;
        Ok(Term { cel: format!("({name} in headers ? headers[{name}] : null)"), kind: Kind::Path })
    }

    fn step(&mut self) -> Parsed<Step> {
        if self.tokens.take("[") {
            let name = self.tokens.take_text()?;
            return self.tokens.expect("]").map(|()| Step::Field(name));
        }
        self.tokens.take_any(&[".", "?."]).ok_or_else(|| self.tokens.not_understood())?;
        let place = self.tokens.not_understood();
        let name = self.tokens.take_word()?;
        if !self.tokens.take("(") {
            return Ok(Step::Field(name.into()));
        }
        let method = match name {
            "equals" => "equals",
            "startsWith" => "startsWith",
            "endsWith" => "endsWith",
            "contains" | "includes" => "contains",
            _ if GETTERS.contains(&name) => "",
            _ => return Err(place),
        };
        let argument = self.tokens.take_text()?;
        self.tokens.expect(")")?;
        Ok(if method.is_empty() { Step::Field(argument) } else { Step::Test(method, quoted(&argument)) })
    }
}

enum Step {
    Field(String),
    /// A method of a text, with its argument in CEL.
    Test(&'static str, String),
}

/// In Groovy, null is less than anything else.
fn ordered_in_groovy(left: &Term, operator: &str, right: &Term) -> String {
    let (greater, lesser) = if operator.starts_with('>') { (left, right) } else { (right, left) };
    let can_be_null = |term: &Term| term.kind == Kind::Path || term.cel == "null";
    let mut cel = format!("({} {operator} {})", left.cel, right.cel);
    let unless_greater_is_null =
        |cel| if can_be_null(greater) { format!("({} != null && {cel})", greater.cel) } else { cel };
    let or_lesser_is_null = |cel| if can_be_null(lesser) { format!("({} == null || {cel})", lesser.cel) } else { cel };
    if operator.ends_with('=') {
        cel = or_lesser_is_null(unless_greater_is_null(cel));
    } else {
        cel = unless_greater_is_null(or_lesser_is_null(cel));
    }
    cel
}
