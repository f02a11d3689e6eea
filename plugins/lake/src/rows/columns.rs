//! The columns of a table or a file. The types are Iceberg's, and two more that Confluent's files have.

#[derive(Clone, Debug, PartialEq)]
pub enum ColumnType {
    Boolean,
    Int,
    Long,
    Float,
    Double,
    Decimal {
        precision: u32,
        scale: i32,
    },
    Date,
    /// Microseconds of the day.
    Time,
    /// Microseconds since 1970.
    Timestamp {
        has_zone: bool,
    },
    TimeMillis,
    TimestampMillis,
    String,
    Uuid,
    Fixed(usize),
    Binary,
    Struct(Vec<Column>),
    List(Box<Column>),
    /// The key and the value.
    Map(Box<[Column; 2]>),
}

#[derive(Clone, Debug, PartialEq)]
pub struct Column {
    /// Iceberg's field id. It is 0 in a file that is no table's.
    pub id: i32,
    pub name: String,
    pub is_required: bool,
    pub ty: ColumnType,
    pub doc: Option<String>,
    /// The packed value of the rows that are older than the column, unless that is null.
    pub initial_value: Option<Box<[u8]>>,
    /// Older records may have its field under one of these names.
    pub former_names: Vec<String>,
}

/// The most digits that a decimal in 16 bytes has.
pub const MAX_PRECISION: u32 = 38;

impl ColumnType {
    pub fn children(&self) -> &[Column] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_ref(element),
            Self::Map(entry) => &entry[..],
            _ => &[],
        }
    }

    pub fn children_mut(&mut self) -> &mut [Column] {
        match self {
            Self::Struct(fields) => fields,
            Self::List(element) => std::slice::from_mut(element),
            Self::Map(entry) => &mut entry[..],
            _ => &mut [],
        }
    }

    pub fn is_nested(&self) -> bool {
        matches!(self, Self::Struct(_) | Self::List(_) | Self::Map(_))
    }

    /// Gives Iceberg's name for it.
    pub fn name(&self) -> String {
        let name = match self {
            Self::Decimal { precision, scale } => return format!("decimal({precision}, {scale})"),
            Self::Fixed(len) => return format!("fixed[{len}]"),
            Self::Boolean => "boolean",
            Self::Int => "int",
            Self::Long => "long",
            Self::Float => "float",
            Self::Double => "double",
            Self::Date => "date",
            Self::Time | Self::TimeMillis => "time",
            Self::Timestamp { has_zone: false } => "timestamp",
            Self::Timestamp { has_zone: true } | Self::TimestampMillis => "timestamptz",
            Self::String => "string",
            Self::Uuid => "uuid",
            Self::Binary => "binary",
            Self::Struct(_) => "struct",
            Self::List(_) => "list",
            Self::Map(_) => "map",
        };
        name.into()
    }
}

impl Column {
    pub fn new(name: &str, is_required: bool, ty: ColumnType) -> Self {
        Self { id: 0, name: name.into(), is_required, ty, doc: None, initial_value: None, former_names: Vec::new() }
    }

    pub fn with_id(self, id: i32) -> Self {
        Self { id, ..self }
    }

    pub fn first_leaf(&self) -> &Self {
        self.ty.children().first().map_or(self, Self::first_leaf)
    }

    /// Counts the columns that a Parquet file has for it.
    pub fn leaf_count(&self) -> usize {
        if self.ty.is_nested() { self.ty.children().iter().map(Self::leaf_count).sum() } else { 1 }
    }
}

/// The fewest bytes that hold every decimal of this precision.
pub fn decimal_bytes(precision: u32) -> usize {
    (1..16)
        .find(|bytes| 10_u128.checked_pow(precision).is_some_and(|limit| limit <= 1 << (8 * bytes - 1)))
        .unwrap_or(16)
}

/// Finds a column within nested structs, with the position of each step.
pub fn find_by_id(columns: &[Column], id: i32) -> Option<(Vec<usize>, &Column)> {
    columns.iter().enumerate().find_map(|(position, column)| {
        let (rest, found) = match &column.ty {
            _ if column.id == id => (Vec::new(), column),
            ColumnType::Struct(fields) => find_by_id(fields, id)?,
            _ => return None,
        };
        Some(([&[position], &rest[..]].concat(), found))
    })
}

/// Finds a column by a name such as `address.city`.
pub fn find_by_name<'a>(columns: &'a [Column], name: &str) -> Option<&'a Column> {
    let nested = |column: &'a Column| match &column.ty {
        ColumnType::Struct(fields) => find_by_name(fields, name.strip_prefix(&column.name)?.strip_prefix('.')?),
        _ => None,
    };
    columns.iter().find(|column| column.name == name).or_else(|| columns.iter().find_map(nested))
}

/// Whether a row of the `earlier` columns is also one of the `later` ones.
pub fn is_extension(later: &[Column], earlier: &[Column]) -> bool {
    let (shared, added) = later.split_at(earlier.len().min(later.len()));
    let is_same = |(later, earlier): (&Column, &Column)| {
        later.id == earlier.id
            && later.is_required <= earlier.is_required
            && is_extension(later.ty.children(), earlier.ty.children())
    };
    shared.len() == earlier.len()
        && shared.iter().zip(earlier).all(is_same)
        && added.iter().all(|column| !column.is_required)
}
