//! Makes one request for the questions of many threads, so that hundreds of shards can open together.

use std::{
    collections::BTreeMap,
    sync::{Arc, OnceLock},
};

use parking_lot::Mutex;

use crate::model::Fault;

/// One request is out at a time, and the questions that come meanwhile share the next. So no answer is older than its
/// question. Questions are by topic.
pub struct Batcher<Q, A> {
    next: Mutex<Arc<Batch<Q, A>>>,
    turn: Mutex<()>,
}

struct Batch<Q, A> {
    questions: Mutex<BTreeMap<String, Q>>,
    answer: OnceLock<Result<Arc<A>, Fault>>,
}

impl<Q, A> Batcher<Q, A> {
    pub fn new() -> Self {
        Self { next: Mutex::new(Batch::new()), turn: Mutex::default() }
    }

    /// Returns the answer to the whole batch, which any of its askers may `request`. Blocks.
    pub fn ask(
        &self,
        questions: impl IntoIterator<Item = (String, Q)>,
        request: impl FnOnce(&BTreeMap<String, Q>) -> Result<A, Fault>,
    ) -> Result<Arc<A>, Fault> {
        let batch = {
            let next = self.next.lock();
            next.questions.lock().extend(questions);
            next.clone()
        };
        let answer = batch.answer.get_or_init(|| {
            let _turn = self.turn.lock();
            *self.next.lock() = Batch::new();
            request(&batch.questions.lock()).map(Arc::new)
        });
        answer.clone()
    }
}

impl<Q, A> Batch<Q, A> {
    fn new() -> Arc<Self> {
        Arc::new(Self { questions: Mutex::default(), answer: OnceLock::new() })
    }
}

#[cfg(test)]
mod tests {
    use std::{sync::mpsc, thread};

    use super::*;

    #[test]
    fn questions_that_come_during_a_request_share_the_next() {
        let batcher = &Batcher::<(), Vec<String>>::new();
        let ask = |topic: &str, meanwhile: &dyn Fn()| {
            let request = |topics: &BTreeMap<String, ()>| {
                meanwhile();
                Ok(topics.keys().cloned().collect())
            };
            batcher.ask([(topic.to_owned(), ())], request).unwrap().join(" ")
        };
        let (begin, begun) = mpsc::channel();
        thread::scope(|scope| {
            let first = scope.spawn(move || {
                ask("a", &|| {
                    begin.send(()).unwrap();
                    while batcher.next.lock().questions.lock().len() < 2 {
                        thread::yield_now();
                    }
                })
            });
            begun.recv().unwrap();
            let later = ["b", "c"].map(|topic| scope.spawn(move || ask(topic, &|| {})));
            assert_eq!(first.join().unwrap(), "a");
            assert_eq!(later.map(|thread| thread.join().unwrap()), ["b c", "b c"]);
        });
    }
}
