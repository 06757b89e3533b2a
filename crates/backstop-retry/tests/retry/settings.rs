use super::*;

#[test]
fn nonsense_is_rejected_by_name() {
    let cases = [
        (exact().attempts(Some(0)), "attempts"),
        (exact().backoff(ms(2)).max_backoff(ms(1)), "backoff"),
        (exact().jitter(-0.1), "jitter"),
        (exact().jitter(1.1), "jitter"),
        (exact().jitter(f64::NAN), "jitter"),
        (exact().statuses(Some(vec![503, 200])), "statuses"),
        (exact().statuses(Some(vec![600])), "statuses"),
        (exact().budget_ratio(-1.0), "budget_ratio"),
        (exact().budget_ratio(f64::NAN), "budget_ratio"),
        (exact().budget_ratio(f64::INFINITY), "budget_ratio"),
        (exact().budget_reserve(2).budget_ceiling(1), "budget_reserve"),
    ];
    for (config, name) in cases {
        assert_eq!(config.build().unwrap_err().setting(), name);
    }
}
