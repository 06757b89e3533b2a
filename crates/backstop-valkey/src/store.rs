//! One connection to the store.

use std::{collections::HashMap, convert::Infallible, sync::LazyLock, time::Duration};

use backstop_core::time::after;
use redis::{
    AsyncConnectionConfig, Client, PushInfo, PushKind, RedisResult, Script, Value,
    aio::MultiplexedConnection,
};
use tokio::time::Instant;

use crate::{
    entry::{Clock, End, Version, millis},
    field::Field,
};

/// A store that takes longer than this to connect or to answer counts as down.
const PATIENCE: Option<Duration> = Some(Duration::from_secs(2));

static EXCHANGE: LazyLock<Script> = LazyLock::new(|| Script::new(include_str!("exchange.lua")));

/// A notice holds no value, so a late, stray or forged one costs a read and nothing more.
pub(crate) enum Notice {
    Changed(Field),
    Closed,
}

/// Versions for the store to keep where they beat its own. It answers with those that it then has.
pub(crate) struct SyncRequest {
    pub(crate) offers: Vec<(Field, Version)>,
    /// Whether to read every other entry too.
    pub(crate) is_round: bool,
}

pub(crate) struct Store<'a> {
    connection: MultiplexedConnection,
    key: &'a str,
    clock: Clock,
}

impl<'a> Store<'a> {
    pub(crate) async fn connect(
        client: &Client,
        key: &'a str,
        listen: impl Fn(Notice) + Send + Sync + 'static,
    ) -> RedisResult<Self> {
        let on_push = move |push: PushInfo| {
            match (push.kind, &push.data[..]) {
                (PushKind::Message, [_channel, Value::BulkString(field)]) => {
                    Field::parse(field).map(Notice::Changed).into_iter().for_each(&listen);
                }
                (PushKind::Disconnection, _) => listen(Notice::Closed),
                _ => {}
            }
            Ok::<_, Infallible>(())
        };
        let config = AsyncConnectionConfig::new()
            .set_connection_timeout(PATIENCE)
            .set_response_timeout(PATIENCE)
            .set_push_sender(on_push);
        let mut connection = client.get_multiplexed_async_connection_with_config(&config).await?;
        connection.subscribe(key).await?;
        let asked = Instant::now();
        let (seconds, micros): (u64, u64) = redis::cmd("TIME").query_async(&mut connection).await?;
        let millis = seconds.saturating_mul(1000).saturating_add(micros / 1000);
        Ok(Self { connection, key, clock: Clock { asked, millis } })
    }

    pub(crate) fn clock(&self) -> Clock {
        self.clock
    }

    pub(crate) async fn exchange(
        &mut self,
        errand: &SyncRequest,
    ) -> RedisResult<HashMap<Field, Version>> {
        let (mut call, asked) = (EXCHANGE.key(self.key), Instant::now());
        call.arg(self.clock.at(asked)).arg(errand.is_round);
        for (field, Version { stamp, end }) in &errand.offers {
            let left = end.map_or(0, |end| millis(end.earliest.saturating_duration_since(asked)));
            call.arg(field.to_string()).arg(stamp).arg(left);
        }
        let (millis, stored): (u64, Vec<(String, u64, u64)>) =
            call.invoke_async(&mut self.connection).await?;
        let answered = Instant::now();
        self.clock = Clock { asked, millis };

        let versions = stored.into_iter().filter_map(|(field, stamp, left)| {
            let left = Some(Duration::from_millis(left)).filter(|left| !left.is_zero());
            let end = left
                .map(|left| End { earliest: after(asked, left), latest: after(answered, left) });
            Some((Field::parse(field.as_bytes())?, Version { stamp, end }))
        });
        Ok(versions.collect())
    }
}
