//! Converts between MySQL's values and ours, by what the server says of each column of a result.

use mysql_async::Value as Wire;
use mysql_async::consts::{ColumnFlags, ColumnType as Type};

use crate::column::{Column, ColumnType};
use crate::value::Value;

const BINARY_CHARSET: u16 = 63;

pub(super) fn param(value: Value) -> Wire {
    match value {
        Value::Null | Value::NotUtf8 => Wire::NULL,
        Value::Int(number) => Wire::Int(number),
        Value::UInt(number) => Wire::UInt(number),
        Value::Float(number) => Wire::Float(number),
        Value::Double(number) => Wire::Double(number),
        Value::Text(text) | Value::Json(text) => Wire::Bytes(text.into_bytes()),
        Value::Bytes(bytes) => Wire::Bytes(bytes),
    }
}

pub(super) fn value(value: Wire, column: &mysql_async::Column) -> Value {
    match value {
        Wire::NULL => Value::Null,
        Wire::Int(number) => Value::Int(number),
        Wire::UInt(number) => Value::UInt(number),
        Wire::Float(number) => Value::Float(number),
        Wire::Double(number) => Value::Double(number),
        Wire::Bytes(bytes) => match kind(column) {
            // A computed bit may come as the digit `0` or `1`, whose lowest bit is the same.
            ColumnType::Bit if column.column_length() == 1 => {
                Value::UInt(bytes.last().map_or(0, |byte| byte & 1).into())
            }
            ColumnType::Bit => Value::UInt(bytes.iter().fold(0, |bits, &byte| bits << 8 | u64::from(byte))),
            ColumnType::Binary | ColumnType::VarBinary | ColumnType::Blob | ColumnType::Other => {
                Value::Bytes(bytes)
            }
            ColumnType::Json => String::from_utf8(bytes).map_or(Value::NotUtf8, Value::Json),
            _ => String::from_utf8(bytes).map_or(Value::NotUtf8, Value::Text),
        },
        Wire::Date(year, month, day, hour, minute, second, micros) => {
            let kind = kind(column);
            let mut text = String::with_capacity(27);
            digits(&mut text, "", year.into(), 4);
            digits(&mut text, "-", month.into(), 2);
            digits(&mut text, "-", day.into(), 2);
            if kind != ColumnType::Date {
                text.push('T');
                clock(&mut text, hour.into(), minute, second, micros, column);
            }
            if kind == ColumnType::Timestamp {
                text.push('Z');
            }
            Value::Text(text)
        }
        Wire::Time(negative, days, hour, minute, second, micros) => {
            let mut text = String::from(if negative { "-" } else { "" });
            clock(&mut text, days * 24 + u32::from(hour), minute, second, micros, column);
            Value::Text(text)
        }
    }
}

/// Writes a time with as many digits of fraction as the column has.
fn clock(text: &mut String, hours: u32, minute: u8, second: u8, micros: u32, column: &mysql_async::Column) {
    digits(text, "", hours, 2);
    digits(text, ":", minute.into(), 2);
    digits(text, ":", second.into(), 2);
    let scale = u32::from(column.decimals().min(6));
    if scale > 0 {
        digits(text, ".", micros / 10u32.pow(6 - scale), scale as usize);
    }
}

fn digits(text: &mut String, before: &str, number: u32, width: usize) {
    let mut buffer = itoa::Buffer::new();
    let number = buffer.format(number);
    text.push_str(before);
    text.extend(std::iter::repeat_n('0', width.saturating_sub(number.len())));
    text.push_str(number);
}

pub(super) fn column(column: &mysql_async::Column) -> Column {
    let kind = kind(column);
    Column {
        unsigned: column.flags().contains(ColumnFlags::UNSIGNED_FLAG),
        generated: kind == ColumnType::Bit
            && (column.flags().contains(ColumnFlags::BINARY_FLAG) || column.org_name_ref().is_empty()),
        length: column.column_length().into(),
        scale: column.decimals().into(),
        ..Column::new(&column.name_str(), kind)
    }
}

fn kind(column: &mysql_async::Column) -> ColumnType {
    let binary = column.character_set() == BINARY_CHARSET;
    match column.column_type() {
        Type::MYSQL_TYPE_TINY
        | Type::MYSQL_TYPE_SHORT
        | Type::MYSQL_TYPE_INT24
        | Type::MYSQL_TYPE_LONG
        | Type::MYSQL_TYPE_LONGLONG => ColumnType::Integer,
        Type::MYSQL_TYPE_YEAR => ColumnType::Year,
        Type::MYSQL_TYPE_BIT => ColumnType::Bit,
        Type::MYSQL_TYPE_DECIMAL | Type::MYSQL_TYPE_NEWDECIMAL => ColumnType::Decimal,
        Type::MYSQL_TYPE_FLOAT | Type::MYSQL_TYPE_DOUBLE => ColumnType::Float,
        Type::MYSQL_TYPE_DATE | Type::MYSQL_TYPE_NEWDATE => ColumnType::Date,
        Type::MYSQL_TYPE_DATETIME => ColumnType::DateTime,
        Type::MYSQL_TYPE_TIMESTAMP => ColumnType::Timestamp,
        Type::MYSQL_TYPE_TIME => ColumnType::Time,
        Type::MYSQL_TYPE_JSON => ColumnType::Json,
        _ if column.flags().contains(ColumnFlags::ENUM_FLAG) => ColumnType::Enum,
        _ if column.flags().contains(ColumnFlags::SET_FLAG) => ColumnType::Set,
        Type::MYSQL_TYPE_STRING if binary => ColumnType::Binary,
        Type::MYSQL_TYPE_VAR_STRING if binary => ColumnType::VarBinary,
        Type::MYSQL_TYPE_STRING | Type::MYSQL_TYPE_VAR_STRING => ColumnType::Char,
        Type::MYSQL_TYPE_TINY_BLOB
        | Type::MYSQL_TYPE_BLOB
        | Type::MYSQL_TYPE_MEDIUM_BLOB
        | Type::MYSQL_TYPE_LONG_BLOB => {
            if binary {
                ColumnType::Blob
            } else {
                ColumnType::Text
            }
        }
        _ => ColumnType::Other,
    }
}
