//! Metrics.

use lnet_rpc::ErrorKind;
use tokio::time::sleep;

use super::*;

#[tokio::test(start_paused = true)]
async fn both_ends_count_and_time_each_type() {
    let pair = Pair::new(Endpoint::builder()).await;
    for id in 0..8 {
        pair.work(id, 3).await.unwrap();
    }
    pair.work(8, 1000).timeout(ms(100)).await.unwrap_err();
    assert!(tokio::time::timeout(ms(100), pair.work(9, 1000)).await.is_err());
    sleep(ms(2000)).await;

    let (calls, requests) = (pair.client.metrics().calls, pair.server.metrics().requests);
    for methods in [&calls, &requests] {
        let counts: Vec<_> = methods.iter().map(|method| (method.name, method.count)).collect();
        assert_eq!(counts, [("Echo", 1), ("Work", 10)]);
        assert_eq!(methods[1].quantile(0.8), Some(Duration::from_micros(4096)));
    }
    assert_eq!(calls[1].errors, [(ErrorKind::TimedOut, 1), (ErrorKind::Cancelled, 1)]);
    assert_eq!((calls[1].total_time, requests[1].total_time), (ms(224), ms(2024)));
}
