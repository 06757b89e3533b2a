use backstop_health::{AlertConfig, HealthLayer, Monitor};
use backstop_test::{Fake, Reply, chat_request, read_body};
use metrics_exporter_prometheus::PrometheusBuilder;
use tokio::time::sleep;
use tower::{Layer, ServiceExt};

use crate::{Rig, SECOND};

#[tokio::test(start_paused = true)]
async fn calls_are_counted_by_outcome_and_timed() {
    let rig = Rig::new();
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let _monitor = Monitor::start(rig.layer.handle(), AlertConfig::default()).unwrap();
    rig.calls(2, Reply::ok().delay(SECOND)).await;
    rig.calls(5, Reply::status(503)).await;
    sleep(2 * SECOND).await;
    let text = recorder.handle().render();
    for line in [
        r#"backstop_calls_total{endpoint="a",outcome="success"} 2"#,
        r#"backstop_calls_total{endpoint="a",outcome="transient"} 5"#,
        r#"backstop_first_output_seconds_sum{endpoint="a"} 2"#,
        r#"backstop_endpoint_status{endpoint="a"} 2"#,
    ] {
        assert!(text.lines().any(|found| found == line), "no {line} in\n{text}");
    }
}

#[tokio::test(start_paused = true)]
async fn thousands_of_origins_share_a_bounded_set_of_labels() {
    let recorder = PrometheusBuilder::new().build_recorder();
    let _installed = metrics::set_default_local_recorder(&recorder);
    let service = HealthLayer::default().layer(Fake::new("any"));
    for host in 0..3000 {
        let request = chat_request(&format!("http://host-{host}"));
        read_body(service.clone().oneshot(request).await.unwrap()).await;
    }
    let text = recorder.handle().render();
    assert_eq!(text.matches("backstop_calls_total{").count(), 101);
    assert!(text.contains(r#"{endpoint="other",outcome="success"} 2900"#));
}
