use crate::rig::{Rig, send, with};

#[tokio::test]
async fn a_callers_key_keeps_its_requests_together_and_reaches_no_provider() {
    for (affinity, counts) in [(true, [0, 6]), (false, [3, 3])] {
        let settings = format!("failover = {{ balance = 'round_robin', affinity = {affinity} }}\n");
        let rig = Rig::new(&settings).await;
        for _ in 0..6 {
            let request = rig.request("/v1/chat/completions", false);
            assert_eq!(send(with(request, "backstop-affinity", "session")).await.status, 200);
        }
        let mut served = [rig.a.count(), rig.b.count()];
        served.sort_unstable();
        assert_eq!(served, counts);
        let calls = [rig.a.calls(), rig.b.calls()].concat();
        assert!(calls.iter().all(|call| call.header("backstop-affinity").is_none()));
    }
}
