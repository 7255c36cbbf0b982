//! Info objects.

use parking_lot::Mutex;

pub type Pair = (Vec<u8>, Vec<u8>);

/// Keys and values, in the order in which the keys were first set.
#[derive(Default)]
pub struct Info(Mutex<Vec<Pair>>);

impl Info {
    pub fn get(&self, key: impl AsRef<[u8]>) -> Option<Vec<u8>> {
        self.0.lock().iter().find(|pair| pair.0 == key.as_ref()).map(|pair| pair.1.clone())
    }

    pub fn set(&self, key: impl Into<Vec<u8>>, value: impl Into<Vec<u8>>) {
        let (key, mut pairs) = (key.into(), self.0.lock());
        match pairs.iter_mut().find(|pair| pair.0 == key) {
            Some(pair) => pair.1 = value.into(),
            None => pairs.push((key, value.into())),
        }
    }

    pub fn with(self, key: &str, value: impl ToString) -> Info {
        self.set(key, value.to_string());
        self
    }

    /// Returns whether the key was there.
    pub fn remove(&self, key: &[u8]) -> bool {
        self.0.lock().extract_if(.., |pair| pair.0 == key).count() > 0
    }

    pub fn count(&self) -> usize {
        self.0.lock().len()
    }

    pub fn key(&self, position: usize) -> Option<Vec<u8>> {
        self.0.lock().get(position).map(|pair| pair.0.clone())
    }

    pub fn pairs(&self) -> Vec<Pair> {
        self.0.lock().clone()
    }
}

impl Clone for Info {
    fn clone(&self) -> Info {
        Info(Mutex::new(self.pairs()))
    }
}
