//! Two builds that define a message differently.

use std::{collections::BTreeMap, fmt::Debug, marker::PhantomData, net::SocketAddr};

use lnet_rpc::ErrorKind;
use serde::de::DeserializeOwned;

use super::*;

trait Message: Serialize + DeserializeOwned + Debug + Clone + Send + Sync + 'static {}
impl<T: Serialize + DeserializeOwned + Debug + Clone + Send + Sync + 'static> Message for T {}

#[derive(Serialize, Deserialize)]
struct Put<T>(T);

impl<T: Message> Request for Put<T> {
    const NAME: &'static str = "put";
    type Reply = String;
}

#[derive(Serialize, Deserialize)]
struct Get<T>(PhantomData<T>);

impl<T: Message> Request for Get<T> {
    const NAME: &'static str = "get";
    type Reply = T;
}

/// What `sent` is to a peer that expects a `B`, which is the same for a request and for a reply.
async fn read_as<B: Message, A: Message>(sent: A) -> Result<String, String> {
    let server = Endpoint::builder()
        .handle(async |Put::<B>(value), _| Ok(format!("{value:?}")))
        .handle_with(sent.clone(), async |sent: A, _: Get<A>, _| Ok(sent));
    let pair = Pair::new(server).await;
    let request = pair.call(&Put(sent)).await;
    let reply = pair.call(&Get::<B>(PhantomData)).await.map(|value| format!("{value:?}"));
    let [request, reply] = [(request, false), (reply, true)].map(|(result, ran)| {
        result.map_err(|error| {
            assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Encoding, ran), "{error}");
            error.to_string().split_once("`: ").unwrap().1.to_owned()
        })
    });
    assert_eq!(request, reply);
    request
}

macro_rules! types {
    ($($item:item)*) => {$(#[derive(Serialize, Deserialize, Debug, Clone)] $item)*};
}

types! {
    struct Extent { offset: u64, len: u64 }
    struct Swapped { len: u64, offset: u64 }
    struct Flagged { offset: u64, #[serde(default)] flags: u32, len: u64 }
    struct Owned { offset: u64, owner: u32, len: u64 }
    struct Narrow { offset: u32, len: u32 }
    struct Sparse { #[serde(skip_serializing_if = "Option::is_none")] uid: Option<u32>, gid: u32 }
    struct Flat { #[serde(flatten)] extent: Extent, verb: Verb }
    enum Verb { Read, Unlink }
    enum MoreVerbs { Read, Stat, Unlink }
    #[serde(untagged)] enum Either { Number(u64), Extent(Extent) }
    #[serde(tag = "kind")] enum Tagged { Empty, Full { extent: Extent } }
}

const EXTENT: Extent = Extent { offset: 1, len: 4096 };

#[tokio::test(start_paused = true)]
async fn what_both_sides_know_arrives_with_its_value() {
    let flagged = Flagged { offset: 1, flags: 2, len: 3 };
    for (read, expected) in [
        (read_as::<Swapped, _>(EXTENT).await, "Swapped { len: 4096, offset: 1 }"),
        (read_as::<Flagged, _>(EXTENT).await, "Flagged { offset: 1, flags: 0, len: 4096 }"),
        (read_as::<Vec<Extent>, _>(vec![flagged]).await, "[Extent { offset: 1, len: 3 }]"),
        (read_as::<Narrow, _>(EXTENT).await, "Narrow { offset: 1, len: 4096 }"),
        (read_as::<MoreVerbs, _>(Verb::Unlink).await, "Unlink"),
        (read_as::<i64, _>(4097_u32).await, "4097"),
        (read_as::<Option<u32>, _>(7_u32).await, "Some(7)"),
    ] {
        assert_eq!(read.as_deref(), Ok(expected));
    }
}

#[tokio::test(start_paused = true)]
async fn any_other_change_is_an_error_that_names_the_field() {
    let far = Extent { offset: 1 << 32, len: 0 };
    for (read, named) in [
        (read_as::<Owned, _>(EXTENT).await, "missing field `owner`"),
        (read_as::<Vec<Narrow>, _>(vec![EXTENT, far]).await, "in `1.offset`"),
        (read_as::<Verb, _>(MoreVerbs::Stat).await, "unknown variant `Stat`"),
        (read_as::<(), _>(Err::<(), _>("ENOSPC".to_owned())).await, "variant `Err`"),
        (read_as::<Result<u64, String>, _>(0_u64).await, "integer `0`"),
        (read_as::<Extent, _>((1_u64, 2_u64)).await, "sequence"),
        (read_as::<(u8, u8), _>((1_u8, 2_u8, 3_u8)).await, "length 3"),
        (read_as::<u32, _>(-1_i32).await, "integer `-1`"),
        (read_as::<f32, _>(0.1_f64).await, "floating point"),
        (read_as::<Option<()>, _>(Some(None::<()>)).await, "`None`"),
    ] {
        assert!(read.as_ref().is_err_and(|error| error.contains(named)), "{read:?}: {named}");
    }
}

#[tokio::test(start_paused = true)]
async fn every_shape_arrives_unchanged_within_one_build() {
    async fn same<T: Message>(value: T) {
        assert_eq!(read_as::<T, _>(value.clone()).await, Ok(format!("{value:?}")));
    }
    same(Sparse { uid: None, gid: 1 }).await;
    same(Flat { extent: EXTENT, verb: Verb::Unlink }).await;
    same([Either::Number(1), Either::Extent(EXTENT)]).await;
    same([Tagged::Empty, Tagged::Full { extent: EXTENT }]).await;
    same([None, Some(None), Some(Some(None)), Some(Some(Some(())))]).await;
    same((u128::MAX, i128::MIN, u64::MAX, i64::MIN, 'é', f32::NAN, -0.0_f64)).await;
    same((vec![0_u8, 200], Vec::<u8>::new(), (200_u8, 300_u16), [Some(200_u8), None])).await;
    same(BTreeMap::from([((1_u8, 2_u8), vec![ms(1500)])])).await;
    same(["10.0.0.1:988", "[::1]:988"].map(|text| text.parse::<SocketAddr>().unwrap())).await;
    same(bytes::Bytes::from_static(b"\0\xff")).await;
    same(std::ffi::OsString::from("name")).await;
}

#[tokio::test(start_paused = true)]
async fn a_message_cannot_take_the_stack_or_the_heap() {
    types! {
        struct Nest(Option<Box<Nest>>);
    }
    let deep = (0..200).fold(Nest(None), |inner, _| Nest(Some(Box::new(inner))));
    assert!(read_as::<Nest, _>(deep).await.unwrap_err().contains("nests more than"));

    let server = Endpoint::builder().max_message(1 << 16);
    let server = server.handle(async |_: Put<Vec<Option<[u64; 32]>>>, _| Ok(String::new()));
    let error = Pair::new(server).await.call(&Put(vec![None::<u8>; 60_000])).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::TooLarge, false));
}
