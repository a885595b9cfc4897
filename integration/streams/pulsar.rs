//! Pulsar, written in batches, so that commits fall inside them.

use ::pulsar::{ProducerOptions, Pulsar, TokioExecutor};

use super::*;
use crate::support::{service, unique_name};

/// Deleted on drop.
pub struct Topic(String);

impl Topic {
    pub fn new() -> Self {
        service("pulsar");
        let topic = Self(unique_name("gamay_test"));
        topic.partitions("PUT", "", "1").unwrap();
        topic
    }

    fn partitions(&self, method: &str, query: &str, count: &str) -> Result<(), ureq::Error> {
        let url = format!("http://127.0.0.1:18080/admin/v2/persistent/public/default/{}/partitions{query}", self.0);
        let request = ureq::http::Request::builder().method(method).uri(url);
        ureq::run(request.header("content-type", "application/json").body(count)?).map(drop)
    }
}

impl Drop for Topic {
    fn drop(&mut self) {
        _ = self.partitions("DELETE", "?force=true", "");
    }
}

impl Stream for Topic {
    const PORT: u16 = 16650;

    fn config(&self, port: u16) -> Value {
        json!({
            "streamType": "pulsar",
            "stream.pulsar.topic.name": self.0,
            "stream.pulsar.bootstrap.servers": format!("pulsar://127.0.0.1:{port}"),
            "stream.pulsar.decoder.class.name": "json",
            "stream.pulsar.consumer.prop.auto.offset.reset": "smallest",
        })
    }

    fn write(&self, partition: u32, rows: &[Value]) {
        tokio::runtime::Runtime::new().unwrap().block_on(async {
            let client = Pulsar::builder(format!("pulsar://127.0.0.1:{}", Self::PORT), TokioExecutor).build().await;
            let options = ProducerOptions { batch_size: Some(rows.len() as u32), ..Default::default() };
            let producer = client.unwrap().producer().with_topic(format!("{}-partition-{partition}", self.0));
            let mut producer = producer.with_options(options).build().await.unwrap();
            let receipts = producer.send_all(rows.iter().map(Value::to_string)).await.unwrap();
            futures::future::try_join_all(receipts).await.unwrap();
        })
    }

    fn grow(&mut self) -> u32 {
        self.partitions("POST", "", "2").unwrap();
        1
    }
}

#[test]
fn conforms() {
    conformance(Topic::new());
}
