//! Metadata, interceptors and services.

use lnet_rpc::{ErrorKind, Head, Service};

use super::*;

async fn authenticate(head: Head) -> Result<Head, Error> {
    match head.metadata.text("token") {
        Some("secret") => Ok(head),
        _ => Err(Error::new(format!("`{}` needs a token", head.name())).with_code(13)),
    }
}

async fn add_token(mut head: Head) -> Result<Head, Error> {
    head.metadata.insert("token", "secret");
    Ok(head)
}

#[tokio::test(start_paused = true)]
async fn a_refused_request_has_not_run() {
    let server = Endpoint::builder().intercept_requests(authenticate);
    let pair = Pair::with(server, Endpoint::builder().intercept_calls(add_token)).await;
    pair.work(1, 0).await.unwrap();

    let node = pair.cluster.client("10.0.0.3@tcp").await;
    let stranger = Endpoint::builder().start(&node).await.unwrap();
    let call = || stranger.call(pair.address(), &Work { id: 2, lasts: ms(0) });
    for call in [call(), call().metadata("token", "guess"), call().send([noise(MIB)])] {
        let error = call.await.unwrap_err();
        assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Refused, false));
        assert_eq!((error.code(), &*error.to_string()), (Some(13), "`Work` needs a token"));
    }
    let mut upload = call().upload().await.unwrap();
    assert_eq!(upload.write(noise(1)).await.unwrap_err().kind(), ErrorKind::Refused);
    assert_eq!(pair.log.ids(), [1]);
}

#[tokio::test(start_paused = true)]
async fn a_callers_interceptor_can_stop_a_call() {
    let only_echo = async |head: Head| match head.name() {
        "Echo" => Ok(head),
        _ => Err(Error::new("the mount is read-only")),
    };
    let pair =
        Pair::with(Endpoint::builder(), Endpoint::builder().intercept_calls(only_echo)).await;
    let error = pair.work(1, 0).await.unwrap_err();
    assert_eq!((error.kind(), error.may_have_run()), (ErrorKind::Refused, false));
    assert!(pair.log.ids().is_empty());
}

#[tokio::test(start_paused = true)]
async fn a_service_joins_a_running_endpoint_with_its_own_interceptor() {
    request!(Format() -> Option<String>);
    request!(Other() -> ());
    let pair = Pair::new(Endpoint::builder()).await;
    let format =
        async |Format(), context: Context| Ok(context.metadata().text("disk").map(Into::into));
    let service = || Service::new().handle(format).intercept(authenticate);
    assert_eq!(pair.call(&Format()).await.unwrap_err().kind(), ErrorKind::UnknownRequest);

    pair.server.add_service(service()).unwrap();
    assert_eq!(pair.call(&Format()).await.unwrap_err().kind(), ErrorKind::Refused);
    let call = pair.call(&Format()).metadata("token", "secret").metadata("disk", "sda");
    assert_eq!(call.await.unwrap().as_deref(), Some("sda"));
    pair.work(1, 0).await.unwrap();

    let error = pair.server.add_service(service().handle(async |Other(), _| Ok(()))).unwrap_err();
    assert!(error.to_string().contains("clash"));
    assert_eq!(pair.call(&Other()).await.unwrap_err().kind(), ErrorKind::UnknownRequest);
}
