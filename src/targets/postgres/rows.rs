//! A statement's result as JSON.
//!
//! The driver gets rows only in binary. Values of the plainest types are read here. All others go back
//! to the server's `to_json`, which knows every type and keeps every digit.

use std::{error::Error as StdError, pin::pin};

use bytes::BytesMut;
use futures_util::TryStreamExt;
use serde_json::json;
use tokio_postgres::{
    Client, Error, Row, RowStream,
    types::{FromSql, IsNull, ToSql, Type, to_sql_checked},
};
use uuid::Uuid;

use crate::model::Response;

const CUT_ENDING: &str = r#"],"is_cut":true}"#;
const CELLS_PER_QUERY: usize = 5000;

/// The count of rows affected or returned, and the response, with as many whole rows as fit in `limit`.
pub async fn read(client: &Client, stream: RowStream, limit: usize) -> Result<(u64, Response), Error> {
    let mut stream = pin!(stream);
    let (mut rows, mut bytes) = (Vec::new(), 0);
    while let Some(row) = stream.try_next().await? {
        // A row with no columns must count too.
        bytes += row.raw_size_bytes().max(1);
        rows.extend((bytes <= limit).then_some(row));
    }
    let (count, mut is_cut) = (stream.rows_affected().unwrap_or(0), bytes > limit);
    let mut values = values(client, &rows).await?.into_iter();
    let mut body = format!(r#"{{"count":{count},"rows":["#);
    for (index, row) in rows.iter().enumerate() {
        let members = row.columns().iter().zip(&mut values);
        let members: Vec<_> =
            members.map(|(column, value)| format!("{}:{value}", json!(column.name()))).collect();
        let object = format!("{}{{{}}}", if index > 0 { "," } else { "" }, members.join(","));
        if body.len() + object.len() + CUT_ENDING.len() > limit {
            is_cut = true;
            break;
        }
        body.push_str(&object);
    }
    Ok((count, response(body + if is_cut { CUT_ENDING } else { "]}" })))
}

pub fn response(body: String) -> Response {
    Response { is_cut: body.ends_with(CUT_ENDING), body: body.into(), ..Response::default() }
}

/// The JSON of every cell, row after row.
async fn values(client: &Client, rows: &[Row]) -> Result<Vec<String>, Error> {
    let (mut values, mut others) = (Vec::new(), Vec::new());
    for row in rows {
        for (index, column) in row.columns().iter().enumerate() {
            let cell: Option<Cell> = row.try_get(index)?;
            let value = cell.map_or(Some("null".to_owned()), |cell| cell.plain_json(column.type_()));
            if let (None, Some(cell)) = (&value, cell) {
                others.push((values.len(), cell, column.type_()));
            }
            values.push(value.unwrap_or_default());
        }
    }
    for cells in others.chunks(CELLS_PER_QUERY) {
        let list: Vec<_> = (1..=cells.len()).map(|n| format!("(pg_catalog.to_json(${n})::text)")).collect();
        let params: Vec<(&(dyn ToSql + Sync), Type)> =
            cells.iter().map(|(_, cell, ty)| (cell as _, Type::clone(ty))).collect();
        let written = client.query_typed(&format!("values {}", list.join(",")), &params).await?;
        for ((place, ..), row) in cells.iter().zip(written) {
            values[*place] = row.try_get(0)?;
        }
    }
    Ok(values)
}

/// A value of any type, in binary.
#[derive(Clone, Copy, Debug)]
struct Cell<'a>(&'a [u8]);

impl Cell<'_> {
    fn plain_json(self, ty: &Type) -> Option<String> {
        Some(match *ty {
            Type::VOID => "null".to_owned(),
            Type::BOOL => bool::from_sql(ty, self.0).ok()?.to_string(),
            Type::INT4 => i32::from_sql(ty, self.0).ok()?.to_string(),
            Type::INT8 => i64::from_sql(ty, self.0).ok()?.to_string(),
            Type::UUID => format!("\"{}\"", Uuid::from_slice(self.0).ok()?),
            Type::TEXT | Type::VARCHAR => json!(str::from_utf8(self.0).ok()?).to_string(),
            _ => return None,
        })
    }
}

impl<'a> FromSql<'a> for Cell<'a> {
    fn from_sql(_: &Type, raw: &'a [u8]) -> Result<Self, Box<dyn StdError + Sync + Send>> {
        Ok(Self(raw))
    }

    fn accepts(_: &Type) -> bool {
        true
    }
}

impl ToSql for Cell<'_> {
    fn to_sql(&self, _: &Type, out: &mut BytesMut) -> Result<IsNull, Box<dyn StdError + Sync + Send>> {
        out.extend_from_slice(self.0);
        Ok(IsNull::No)
    }

    fn accepts(_: &Type) -> bool {
        true
    }

    to_sql_checked!();
}
