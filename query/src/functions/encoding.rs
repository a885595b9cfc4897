//! Hashes, encodings and the parts of URLs.

use arrow::datatypes::DataType::{Binary, Int32, Int64, Utf8};
use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use sha2::Digest;
use url::{Url, form_urlencoded};

use super::fail;
use super::parameter::Param::{Bytes, Long, Text};
use super::scalar::{Scalar, scalar};

pub(super) fn functions() -> Vec<Scalar> {
    vec![
        digest::<md5::Md5>("md5"),
        digest::<sha1::Sha1>("sha"),
        digest::<sha2::Sha224>("sha224"),
        digest::<sha2::Sha256>("sha256"),
        digest::<sha2::Sha384>("sha384"),
        digest::<sha2::Sha512>("sha512"),
        scalar("crc32", &[Bytes], Int32, |call| {
            call.rows(|row| Ok(i64::from(crc32fast::hash(row.bytes(0)).cast_signed())))
        }),
        scalar("toUtf8", &[Text], Binary, |call| {
            call.array(0).and_then(|text| Ok(arrow::compute::cast(&text, &Binary)?))
        }),
        scalar("fromUtf8", &[Bytes], Utf8, |call| call.rows(|row| str::from_utf8(row.bytes(0)).map_err(fail))),
        scalar("toBase64", &[Bytes], Utf8, |call| call.rows(|row| Ok(BASE64_STANDARD.encode(row.bytes(0)))))
            .also(["base64Encode"]),
        scalar("fromBase64", &[Text], Binary, |call| {
            call.rows(|row| BASE64_STANDARD.decode(row.text(0)).map_err(fail))
        })
        .also(["base64Decode"]),
        scalar("hexToBytes", &[Bytes], Binary, |call| call.array(0)),
        scalar("bytesToHex", &[Bytes], Utf8, |call| call.array(0)),
        scalar("longToHexDecimal", &[Long], Utf8, |call| call.rows(|row| Ok(format!("{:x}", row.long(0))))),
        scalar("hexDecimalToLong", &[Text], Int64, |call| {
            call.rows(|row| {
                let number = u64::from_str_radix(row.text(0).trim_start_matches("0x"), 16);
                number.map(u64::cast_signed).map_err(|error| fail(format!("`{}`: {error}", row.text(0))))
            })
        }),
        scalar("encodeUrl", &[Text], Utf8, |call| {
            call.rows(|row| Ok(form_urlencoded::byte_serialize(row.text(0).as_bytes()).collect::<String>()))
        })
        .also(["urlEncode"]),
        scalar("decodeUrl", &[Text], Utf8, |call| {
            call.rows(|row| {
                let spaced = row.text(0).replace('+', " ");
                percent_encoding::percent_decode_str(&spaced).decode_utf8().map(String::from).map_err(fail)
            })
        })
        .also(["urlDecode"]),
        url_part("urlProtocol", |url| Some(url.scheme())),
        url_part("urlDomain", Url::host_str),
        url_part("urlDomainWithoutWWW", |url| url.host_str().map(|host| host.strip_prefix("www.").unwrap_or(host))),
        url_part("urlTopLevelDomain", |url| url.domain()?.rsplit('.').next()),
        url_part("urlPath", |url| Some(url.path())),
        url_part("urlQueryString", Url::query),
        url_part("urlFragment", Url::fragment),
        scalar("urlPort", &[Text], Int32, |call| {
            call.rows(|row| Ok(Url::parse(row.text(0)).ok().and_then(|url| url.port_or_known_default()).map(i64::from)))
        }),
        scalar("extractURLParameter", &[Text, Text], Utf8, |call| {
            call.rows(|row| Ok(url_parameter(row.text(0), row.text(1))))
        }),
    ]
}

fn digest<D: Digest>(name: &str) -> Scalar {
    scalar(name, &[Bytes], Utf8, |call| call.rows(|row| Ok(hex::encode(D::digest(row.bytes(0))))))
}

/// NULL where the text is no URL or lacks the part.
fn url_part(name: &str, part: fn(&Url) -> Option<&str>) -> Scalar {
    scalar(name, &[Text], Utf8, move |call| {
        call.rows(|row| Ok(Url::parse(row.text(0)).ok().as_ref().and_then(part).map(String::from)))
    })
}

/// The value as it is written, not decoded.
fn url_parameter<'a>(url: &'a str, name: &str) -> Option<&'a str> {
    let (_, query) = url.split('#').next()?.split_once('?')?;
    query.split('&').find_map(|pair| pair.strip_prefix(name)?.strip_prefix('='))
}
